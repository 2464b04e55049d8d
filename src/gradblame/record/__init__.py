"""The hooks, and the bounded journal that they write."""
