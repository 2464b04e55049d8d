"""Checks a whole model: a quick look at all parameters together, and a search only if that fails."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from gradblame.compat.precision import plain_float64
from gradblame.compat.tensors import is_readable, same_values
from gradblame.record.pause import paused
from gradblame.report.check import Check, Outcome, Row
from gradblame.report.model import Finding, Kind
from gradblame.source.sites import Locator
from gradblame.verify.findings import blamed_place, finding_for, kind_of, unexplained
from gradblame.verify.inquiry import Inquiry
from gradblame.verify.randomness import RandomStreams
from gradblame.verify.slopes import Evaluate, Slopes, Verdict
from gradblame.verify.subject import Subject, Variable
from gradblame.verify.suspects import Suspect
from gradblame.verify.tensors import noise_like

# Told what the check is doing, before each forward pass.
Progress = Callable[[str], None]

_NUDGE = 1e-2
_NUDGE_SEED = -5
_IGNORE = re.compile(r"#\s*gradblame:\s*ignore\[([^\]]*)\]")


@dataclass(frozen=True)
class Setting:
    # What the user calls the model.
    name: str
    locator: Locator
    ignore: Collection[Kind]
    progress: Progress


def check(
    model: nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    loss: Callable[[Any], Tensor] | None,
    setting: Setting,
) -> Check:
    streams = RandomStreams()
    # A copy may still call into the original, by a reference that copying could not redirect.
    buffers = [(buffer, buffer.detach().clone()) for buffer in model.buffers() if is_readable(buffer)]
    try:
        with paused(), plain_float64(), warnings.catch_warnings(action="ignore"):
            return _Checker(model, args, kwargs, loss, setting).run()
    finally:
        streams.restore()
        for buffer, before in buffers:
            if not same_values(buffer.detach(), before):
                buffer.data.copy_(before)


class _Checker:
    def __init__(
        self,
        model: nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        loss: Callable[[Any], Tensor] | None,
        setting: Setting,
    ) -> None:
        self._setting = setting
        self._stage = "all parameters together"
        self._subject = Subject(model, args, kwargs, loss, lambda: setting.progress(self._stage))
        if not self._subject.variables:
            raise ValueError("nothing to check: no parameter or input requires a gradient")
        self._parameters = set(map(id, model.parameters()))
        self._units: dict[str, list[Variable]] = {}
        for variable in self._subject.variables:
            self._units.setdefault(self._name(variable.owner, variable.original), []).append(variable)

    def _name(self, owner: str, tensor: Tensor) -> str:
        return ".".join(filter(None, [self._setting.name, owner])) if id(tensor) in self._parameters else owner

    def run(self) -> Check:
        # A layer that starts at zero hides every fault behind it, and a zero bias can sit exactly on a kink.
        self._nudge(lambda variable: not variable.value.any())
        rows, findings = self._examine()
        if any(row.remark == _ROUGH for row in rows.values()):
            self._nudge(lambda variable: True)
            other_rows, other_findings = self._examine()
            if _undecided(other_rows) < _undecided(rows):
                rows, findings = other_rows, other_findings
        table: dict[str, Row] = {}
        for owner, tensor in self._subject.owners:
            name = self._name(owner, tensor)
            frozen = tensor.numel() + (table[name].size if name in table else 0)
            table[name] = rows.get(name) or Row(name, "frozen", frozen)
        return Check(self._setting.name, list(table.values()), findings, self._subject.runs)

    def _nudge(self, is_due: Callable[[Variable], bool]) -> None:
        for variable in filter(is_due, self._subject.variables):
            # Signs are kept and zeros go up, in case a root or a logarithm is taken.
            noise = noise_like(variable.value, _NUDGE_SEED, variable.seed).abs() * _NUDGE
            variable.value = variable.value * (1 + noise) + noise * (variable.value == 0)
        self._subject.move()

    def _examine(self) -> tuple[dict[str, Row], list[Finding]]:
        slopes = Slopes(self._subject)
        rows = {}
        for name, variables in self._units.items():
            if any(each.escaped for each in variables):
                rows[name] = self._row(name, "undecided", remark="reached through a reference that can't be copied")
            elif not all(map(slopes.is_finite, variables)):
                rows[name] = self._row(name, "undecided", remark="the loss or this gradient is NaN or infinite")
        names = [name for name in self._units if name not in rows]
        if not names or slopes.judge(self._variables(names), self._subject.value).outcome == "agrees":
            return rows | {name: self._agreeing(name, slopes) for name in names}, []
        if not slopes.is_baseline(self._subject.value({})):
            remark = "the same input gives another loss each time"
            return rows | {name: self._row(name, "undecided", remark=remark) for name in names}, []
        found, findings = self._search(slopes, names)
        return rows | found, findings

    def _search(self, slopes: Slopes, names: list[str]) -> tuple[dict[str, Row], list[Finding]]:
        self._stage = "looking for cuts and custom backwards"
        inquiry = Inquiry(slopes, self._setting.locator)
        silenced = [each for each in inquiry.suspects if not each.trusted and self._is_silenced(each)]
        trusted = [each for each in inquiry.suspects if each.trusted]
        meant = [each for each in inquiry.suspects if not each.trusted and (each.purpose or each in silenced)]
        allowed = [*trusted, *meant]
        others = [each for each in inquiry.suspects if each not in allowed]

        verdicts = self._sift(slopes, names, inquiry.holding(allowed), "comparing")
        rows = {name: self._agreeing(name, slopes) for name in names if name not in verdicts}
        bent = list(self._failing(slopes, list(rows), inquiry.holding(trusted), "surrogates in")) if meant else []
        differing = [name for name, verdict in verdicts.items() if verdict.outcome == "differs"]
        left = (
            list(self._sift(slopes, differing, inquiry.holding(inquiry.suspects), "explaining"))
            if others
            else differing
        )
        explained = [name for name in differing if name not in left]

        causes = self._causes(slopes, inquiry, explained, others, allowed)
        causes |= self._causes(slopes, inquiry, bent, meant, trusted)
        rows |= {name: self._row(name, "meant") for name in bent}
        rows |= {name: self._judged(name, verdict) for name, verdict in verdicts.items()}
        for name, row in rows.items():
            blamed = [each for each in causes if name in causes[each] and (row.outcome == "meant") == (each in meant)]
            if places := dict.fromkeys(filter(None, map(self._line_of, blamed))):
                rows[name] = replace(row, remark=", ".join(places))
        findings = self._findings({each: affected for each, affected in causes.items() if each not in silenced})
        if unknown := [name for name in differing if not any(name in affected for affected in causes.values())]:
            findings.append(unexplained(unknown))
        return rows, sorted(findings, key=lambda finding: finding.severity == "note")

    def _findings(self, causes: Mapping[Suspect, list[str]]) -> list[Finding]:
        """One for each blamed line, though a Function may be applied at many."""
        by_line: dict[object, list[Suspect]] = {}
        for suspect in causes:
            by_line.setdefault((kind_of(suspect), suspect.purpose, self._line_of(suspect)), []).append(suspect)
        return [
            finding_for(same[0], [n for n in self._units if any(n in causes[s] for s in same)], self._setting.locator)
            for same in by_line.values()
        ]

    def _line_of(self, suspect: Suspect) -> str | None:
        place = blamed_place(suspect, self._setting.locator)
        return f"{place.file.name}:{place.line}" if place else None

    def _causes(
        self, slopes: Slopes, inquiry: Inquiry, names: list[str], candidates: list[Suspect], held: list[Suspect]
    ) -> dict[Suspect, list[str]]:
        """The candidates that account for some modules' differences, each with the modules that it affects."""
        if not names:
            return {}
        self._stage = f"trying {len(candidates)} suspect lines"
        needed = inquiry.needed(self._variables(names), candidates, held)
        if len(needed) == 1:
            return {needed[0]: names}
        return {
            suspect: list(self._failing(slopes, names, inquiry.holding({*held, *needed} - {suspect}), "tracing"))
            for suspect in needed
        }

    def _sift(self, slopes: Slopes, names: list[str], evaluate: Evaluate, doing: str) -> dict[str, Verdict]:
        """The modules that are not shown to agree."""
        verdicts = {
            name: slopes.judge(self._units[name], evaluate) for name in self._halving(slopes, names, evaluate, doing)
        }
        return {name: verdict for name, verdict in verdicts.items() if verdict.outcome != "agrees"}

    def _failing(self, slopes: Slopes, names: list[str], evaluate: Evaluate, doing: str) -> Iterator[str]:
        """Like `_sift`, by the quick look alone."""
        singles = self._halving(slopes, names, evaluate, doing)
        return (name for name in singles if not slopes.agree(self._units[name], evaluate))

    def _halving(self, slopes: Slopes, names: list[str], evaluate: Evaluate, doing: str) -> Iterator[str]:
        """The modules that are not cleared as part of a larger group."""
        pending = [names] if names else []
        while pending:
            group = pending.pop()
            self._stage = f"{doing} module {names.index(group[0]) + 1} of {len(names)}"
            if len(group) == 1:
                yield group[0]
            elif not slopes.agree(self._variables(group), evaluate):
                pending += [group[len(group) // 2 :], group[: len(group) // 2]]

    def _is_silenced(self, suspect: Suspect) -> bool:
        place = blamed_place(suspect, self._setting.locator)
        comment = _IGNORE.search(place.file.line(place.line) or "") if place else None
        return kind_of(suspect) in [*self._setting.ignore, *(re.split(r"[\s,]+", comment[1]) if comment else ())]

    def _variables(self, names: Sequence[str]) -> list[Variable]:
        return [variable for name in names for variable in self._units[name]]

    def _row(self, name: str, outcome: Outcome, remark: str = "") -> Row:
        return Row(name, outcome, sum(each.value.numel() for each in self._units[name]), remark=remark)

    def _agreeing(self, name: str, slopes: Slopes) -> Row:
        return self._row(name, "agrees" if any(each in slopes.gradients for each in self._units[name]) else "unused")

    def _judged(self, name: str, verdict: Verdict) -> Row:
        if verdict.outcome == "undecided":
            return self._row(name, "undecided", _ROUGH)
        trial = verdict.trial
        row = self._row(name, "differs", "line unknown")
        return replace(row, autograd=trial.autograd / trial.length, numeric=trial.numeric / trial.length)


_ROUGH = "the loss has jumps, kinks or noise at every step size"


def _undecided(rows: Mapping[str, Row]) -> int:
    return sum(row.outcome == "undecided" for row in rows.values())
