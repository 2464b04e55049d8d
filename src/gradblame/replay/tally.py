"""Adds up what the replays of all checked updates showed, with one row for each place in the source."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean

from torch import Tensor

from gradblame.compat.cuts import CutKind
from gradblame.kinds.cut_gradient.words.terms import DeadTerm
from gradblame.names.lasting import names_of
from gradblame.replay.playing import CannotReplay
from gradblame.replay.stops import CodeLine, Effect, StopLine, line_of
from gradblame.replay.tape import TapedCall
from gradblame.replay.taping import Arrival
from gradblame.replay.terms import TermResult
from gradblame.report.model import Place, short_file
from gradblame.report.replayed import BackwardRow, ModuleGradient, NotChecked, StopRow, Term, TermState
from gradblame.source.ignores import ignored_at
from gradblame.source.sites import Locator


class Tally:
    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self.steps: dict[int, None] = {}
        self.untrusted: set[int] = set()
        # Whether an update was left out because its gradient was NaN or infinite.
        self.has_overflowed = False
        self.straight_through: dict[CodeLine, str] = {}
        # By the id of each weight, in the order of the optimizers.
        self._modules: dict[int, str] = {}
        self._stops: dict[CodeLine, tuple[CutKind | None, Effect]] = {}
        self._terms: dict[CodeLine, list[TermResult]] = defaultdict(list)
        self._gaps: dict[NotChecked, None] = {}
        # By where a value left and where one came in: what came, in each step.
        self._arrivals: dict[tuple[CodeLine, CodeLine], dict[int, set[tuple[float, ...]]]] = defaultdict(dict)
        self._recorded_steps: set[int] = set()

    def begin(self, step: int, weights: Mapping[int, Tensor]) -> None:
        self.steps[step] = None
        if not weights.keys() <= self._modules.keys():
            # Now, because the program may drop its model before it ends.
            names = dict.fromkeys(weights, "?") | names_of(weights, self._locator)
            self._modules |= {key: names[key].rpartition(".")[0] or names[key] for key in weights}

    def not_checked(self, reason: str, line: CodeLine | None = None) -> None:
        self._gaps[NotChecked(reason, line.file, line.line) if line and line.where else NotChecked(reason)] = None

    def unmeasured_stop(self, reason: str, line: CodeLine) -> None:
        self._gaps[NotChecked(reason, line.file, line.line, is_stop=True, is_accepted=self._is_ignored(line))] = None

    def not_replayed(self, step: int, failure: CannotReplay) -> None:
        self.untrusted.add(step)
        line = line_of(failure.stack) if failure.stack else None
        self.not_checked(f"the step could not be replayed: {failure.reason}", line)

    def add_stop(self, stop: StopLine, effect: Effect | CannotReplay) -> None:
        if isinstance(effect, CannotReplay):
            return self.unmeasured_stop(f"this stop-gradient could not be measured: {effect.reason}", stop.line)
        _, before = self._stops.get(stop.line, (None, effect))
        self._stops[stop.line] = stop.cut, Effect(max(effect.share, before.share), effect.weights | before.weights)

    def add_term(self, term: TermResult) -> None:
        self._terms[term.line].append(term)

    def note_arrivals(self, step: int, arrivals: Iterable[tuple[TapedCall, Arrival]]) -> None:
        self._recorded_steps.add(step)
        for call, arrival in arrivals:
            self._arrivals[line_of(arrival.left), line_of(call.stack)].setdefault(step, set()).add(arrival.values)

    def _is_ignored(self, line: CodeLine) -> bool:
        """A stop inside a library is marked on the user's line that calls it."""
        site = line.stack.site
        places = [Place(line.file, line.line), *([Place(site.file.name, site.line)] if site else [])]
        return any("cut-gradient" in ignored_at(place, self._locator) for place in places)

    def _modules_of(self, weights: Iterable[int]) -> list[str]:
        wanted = set(weights)
        return list(dict.fromkeys(name for key, name in self._modules.items() if key in wanted))

    def stops(self) -> list[StopRow]:
        rows = []
        for line, (cut, effect) in self._stops.items():
            if cut is not None:
                modules, is_estimate = self._modules_of(effect.weights), cut is CutKind.COLLECTIVE
                place = line.file, line.line, line.text
                rows.append(StopRow(*place, effect.share, modules, is_estimate, self._is_ignored(line)))
        return sorted(rows, key=lambda row: -row.share)

    def backwards(self) -> Iterator[BackwardRow]:
        for line, (cut, effect) in self._stops.items():
            if cut is None:
                yield BackwardRow(
                    "hook", "intended", f"changes the gradient by {effect.share:.1%}", line.file, line.line
                )
        for line, name in self.straight_through.items():
            yield BackwardRow(name, "intended", "a straight-through estimator", line.file, line.line)

    def terms(self) -> list[Term]:
        rows = []
        for line, results in self._terms.items():
            if results[0].is_inner and self._state(results) != "constant":
                continue
            squares: dict[str, float] = defaultdict(float)
            for key, size in (item for result in results for item in result.sizes.items()):
                squares[self._modules[key]] += size**2 / len(results)
            modules = [ModuleGradient(name, math.sqrt(square)) for name, square in squares.items() if square]
            modules.sort(key=lambda module: -module.gradient)
            value = fmean(result.value for result in results)
            gradient = math.sqrt(sum(squares.values()))
            cosines = [result.cosine for result in results if result.cosine is not None]
            cosine = fmean(cosines) if cosines else None
            rows.append(Term(line.file, line.line, line.text, value, gradient, cosine, modules, self._state(results)))
        return rows

    def _state(self, results: list[TermResult]) -> TermState:
        # A penalty towards saved weights is 0 in the step that saves them, and only the next step shows otherwise.
        may_be_first = len(results) == 1 and results[0].has_stop
        if not may_be_first and all(result.cancelled_by or self._cut_of(result) for result in results):
            return "constant"
        return "idle" if all(result.is_idle for result in results) else "trains"

    def _cut_of(self, result: TermResult) -> CodeLine | None:
        """The stop that leaves the term with no graph, if the update would be another without it."""
        return next((line for line in reversed(result.cut_by) if line in self._stops), None)

    def causes(self) -> Iterator[DeadTerm]:
        for line, results in self._terms.items():
            state, last = self._state(results), results[-1]
            if state == "constant" or (state == "idle" and not last.is_inner):
                cut = self._cut_of(last) if state == "constant" else None
                blamed = cut or (last.cancelled_by if state == "constant" else None) or line
                yield DeadTerm(
                    severity="warning" if state == "constant" else "note",
                    step=min(self.steps),
                    text=line.text,
                    added=line.where,
                    added_by=line.stack,
                    origin=blamed.where,
                    origin_by=blamed.stack,
                    why="cut" if cut else "cancels" if state == "constant" else "idle",
                    value=last.value,
                )

    def gaps(self) -> list[NotChecked]:
        for (left, came), by_step in self._arrivals.items():
            # A constant is the same in each step. What comes in one step only is the program's set-up.
            varies = len(set(map(frozenset, by_step.values()))) > 1 or len(self._recorded_steps) == 1
            if varies and left not in self._stops:
                place = f"{short_file(came.file)}:{came.line}"
                self.unmeasured_stop(f"a value leaves PyTorch here, and {place} gets one that may come from it", left)
        return list(self._gaps)
