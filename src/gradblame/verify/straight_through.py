"""Recognises `x + (q - x).detach()` however it is spelt: a sum with the terms `x` and `-x.detach()`."""

from __future__ import annotations

from torch import Tensor

from gradblame.verify.suspects import Suspect

# A tensor's id, and the cut that it went through, if any.
_Term = tuple[int, Suspect | None]
_SIGNS = {"add": (1, 1), "add_": (1, 1), "sub": (1, -1), "sub_": (1, -1), "neg": (-1,)}
_SIGNS |= {"clone": (1,), "detach": (1,), "data": (1,)}


class Sums:
    """Follows tensors through additions and subtractions."""

    def __init__(self) -> None:
        # Each tensor is kept, so that its id stays its own.
        self._terms: dict[int, tuple[Tensor, dict[_Term, int]]] = {}

    def follow(self, name: str, operands: list[Tensor], result: Tensor, cut: Suspect | None) -> set[Suspect]:
        """Takes note of one operation. Returns the cuts that it shows to be straight-through."""
        if name not in _SIGNS:
            if name.endswith("_") and id(result) in self._terms:
                self._terms[id(result)] = result, {(id(result), None): 1}
            return set()
        terms: dict[_Term, int] = {}
        for operand, sign in zip(operands, _SIGNS[name], strict=False):
            _, known = self._terms.setdefault(id(operand), (operand, {(id(operand), None): 1}))
            for (source, earlier_cut), count in known.items():
                term = source, earlier_cut or cut
                terms[term] = terms.get(term, 0) + sign * count
        self._terms[id(result)] = result, terms
        cancelling = {
            by for (source, by), count in terms.items() if by and count and terms.get((source, None)) == -count
        }
        # The value that takes the tensor's place may be detached too: `q.detach() + x - x.detach()`.
        lines = {(each.stack.site.file, each.stack.site.line) for each in cancelling if each.stack.site}
        beside = {by for _, by in terms if by and by.stack.site and (by.stack.site.file, by.stack.site.line) in lines}
        return cancelling | beside
