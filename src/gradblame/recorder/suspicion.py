"""How a rule waits for confirmation before it reports. The first step of a correct program often looks wrong.

if suspicion.sighted(line, needed=2):          # it must happen again
    suspicion.hold(line, cause, until=step + 20)
yield from suspicion.confirmed()               # and nothing may clear it for 20 steps
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from gradblame.recorder.watch import Watch

_Suspect = TypeVar("_Suspect")


class Suspicion(Generic[_Suspect]):
    """A suspect is whatever the rule needs for its report. `stands` says whether it still looks like a fault."""

    def __init__(self, watch: Watch, stands: Callable[[_Suspect], bool] = lambda _: True) -> None:
        self._watch, self._stands = watch, stands
        self._sightings: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self.held: dict[Hashable, _Suspect] = {}
        self._last_steps: dict[Hashable, int] = {}

    def sighted(self, key: Hashable, needed: int, occasion: Hashable = None) -> bool:
        """True once for each key: at its `needed`th sighting. Those on one `occasion`, such as a step, count as one."""
        occasions = self._sightings[key]
        if len(occasions) >= needed:
            return False
        occasions.add(object() if occasion is None else occasion)
        return len(occasions) == needed

    def hold(self, key: Hashable, suspect: _Suspect, until: int | None = None) -> None:
        """`until` is the last step that is worth tracing for it. With none it waits, untraced, for the run's end."""
        self.held[key] = suspect
        if until is not None:
            self._last_steps[key] = until

    def standing(self) -> list[_Suspect]:
        return list(filter(self._stands, self.held.values()))

    def keep_tracing(self) -> None:
        """Call in each step. The next one is traced too, if a suspect stands and has time left."""
        step = self._watch.journal.step
        if any(step < last and self._stands(self.held[key]) for key, last in self._last_steps.items()):
            self._watch.keep_tracing(step + 1)

    def confirmed(self) -> Iterator[_Suspect]:
        """As `keep_tracing`, but a suspect with a last step is let go when it falls, or yielded at that step."""
        for key, last in list(self._last_steps.items()):
            stands = self._stands(self.held[key])
            if not stands or self._watch.journal.step >= last:
                del self._last_steps[key]
                suspect = self.held.pop(key)
                if stands:
                    yield suspect
        self.keep_tracing()
