from gradblame.compat.nodes import node_of
from gradblame.source.flow import assigned_names

__all__ = ["assigned_names", "node_of"]
