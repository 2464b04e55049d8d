"""`check_gradients`: compares autograd with finite differences, for all parameters at once and then module by module.

1. Each run uses a fresh float64 copy of the model, the inputs and the loss, and the same random numbers. So dropout,
   BatchNorm and carried state repeat exactly. Casts such as `x.float()` become casts to float64.
2. Parameters that are all zero are nudged first: a layer that starts at zero would hide every fault behind it.
3. All parameters are shifted at once, each tensor by as much as moves the loss by about one part in 10**9. So a tensor
   with a small gradient counts as much as any other, and hardly a ReLU changes sides. The slopes must agree to one
   part in 10**4 of a single tensor's share. Most correct models pass in three forward passes and one backward pass.
4. Otherwise the modules are halved until each is decided. The second difference shows kinks and jumps; the check then
   tries other directions and step sizes, and finally a nearby point.
5. A recorded run lists every cut, custom Function and tensor hook, and `replay` can hold any of them. A line is blamed
   only if the slopes agree while it is held, and differ when it is not. So `x - x.max().detach()` is never blamed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gradblame.compat.precision import plain_autograd
from gradblame.compat.randomness import RandomStreams
from gradblame.compat.tensors import is_readable
from gradblame.recorder.watch import paused
from gradblame.report.cause import Cause
from gradblame.report.check import Axis, AxisRow, Outcome, Row
from gradblame.report.kinds import Kind
from gradblame.report.model import Place
from gradblame.source.ignores import ignored_at
from gradblame.source.sites import Locator, Site
from gradblame.source.syntax import SourceNode
from gradblame.verify.ablation import Ablation
from gradblame.verify.causes import Measured, UnexplainedDifference
from gradblame.verify.differences import Agreement, Evaluate, FiniteDifferences
from gradblame.verify.independence import Independence
from gradblame.verify.isolation import Follower
from gradblame.verify.native import NativeCode
from gradblame.verify.state import keeper_of
from gradblame.verify.subject import Subject, Variable
from gradblame.verify.suspects import Suspect
from gradblame.verify.tensors import noise_like

_NUDGE = 1e-2
_NUDGE_SEED = -5
_ESCAPED = "reached through a reference that can't be copied"
_ROUGH = "the loss has jumps, kinks or noise at every step size"


@dataclass(frozen=True)
class Setting:
    # What the user calls the model.
    name: str
    locator: Locator
    ignore: Collection[Kind]
    axes: Mapping[Axis, int]
    # Called before each forward pass, with a description of the current stage.
    progress: Callable[[str], None]


def check(
    model: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    loss: Callable[[Any], Tensor] | None,
    setting: Setting,
) -> tuple[list[Row], list[AxisRow], list[Cause]]:
    with paused(), plain_autograd(), ExitStack() as undo:
        undo.callback(RandomStreams().restore)
        subject = Subject(model, args, kwargs, loss, setting.name, is_user=setting.locator.is_user)
        # A copy may still call into the original, by a reference that copying could not redirect.
        for buffer in filter(is_readable, subject.buffers):
            undo.callback(keeper_of(buffer))
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float64)
        follower = Follower(setting.locator.is_program)
        undo.callback(follower.state.put_back)
        checker = _Checker(subject, setting, follower)
        try:
            # First, so that a wrong axis is refused at once.
            axes, leaks = checker.check_axes()
            rows, causes = checker.run()
        except NativeCode as stop:
            return *checker.undecided(*stop.args[0]), []
        return rows, axes, [*leaks, *causes]


class _Checker:
    def __init__(self, subject: Subject, setting: Setting, follower: Follower) -> None:
        if not subject.variables and not setting.axes:
            raise ValueError("nothing to check: no parameter or input requires a gradient")
        self._subject, self._setting, self._state = subject, setting, follower.state
        self._stage = ""
        subject.on_run, subject.around_first = self._before_run, follower.following
        self._units: dict[str, list[Variable]] = {}
        for variable in subject.variables:
            self._units.setdefault(variable.owner, []).append(variable)
        # A layer that starts at zero hides every fault behind it, and a zero bias can sit exactly on a kink.
        self._nudge(lambda variable: not variable.value.any())

    def _before_run(self) -> None:
        self._setting.progress(self._stage)
        self._state.put_back()

    def undecided(self, filename: str, line: int) -> tuple[list[Row], list[AxisRow]]:
        """The rows for a model that was stopped at this line, because it was about to run native code."""
        remark = f"{self._setting.locator.file(filename).name}:{line} calls native code, which is not run on copies"
        rows = self._with_frozen({name: self._row(name, "undecided", remark) for name in self._units})
        return rows, [
            AxisRow(axis, dim, "undecided", ["the inputs"], remark) for axis, dim in self._setting.axes.items()
        ]

    def check_axes(self) -> tuple[list[AxisRow], list[Cause]]:
        results = []
        for axis, dim in self._setting.axes.items():
            self._stage = f"changing inputs along axis {dim}"
            independence = Independence(self._subject, axis, dim, self._setting.locator)
            results.append(independence.check(lambda stack: self._ignores("sample-leak", stack.site)))
        return [row for row, _ in results], [leak for _, leak in results if leak]

    def run(self) -> tuple[list[Row], list[Cause]]:
        self._stage = "all parameters together"
        rows, findings = self._examine() if self._units else ({}, [])
        if any(row.remark == _ROUGH for row in rows.values()):
            self._nudge(lambda variable: True)
            rows, findings = min((rows, findings), self._examine(), key=lambda result: _undecided(result[0]))
        return self._with_frozen(rows), findings

    def _with_frozen(self, rows: Mapping[str, Row]) -> list[Row]:
        table: dict[str, Row] = {}
        for name, tensor in self._subject.owners:
            frozen = tensor.numel() + (table[name].size if name in table else 0)
            table[name] = rows.get(name) or Row(name, "frozen", frozen)
        if strays := self._subject.strays:
            table["?"] = Row("(other parameters)", "undecided", sum(map(math.prod, strays)), remark=_ESCAPED)
        return list(table.values())

    def _nudge(self, is_due: Callable[[Variable], bool]) -> None:
        for variable in filter(is_due, self._subject.variables):
            # Signs are kept and zeros go up, in case a root or a logarithm is taken.
            noise = noise_like(variable.value, _NUDGE_SEED, variable.seed).abs() * _NUDGE
            variable.value = variable.value * (1 + noise) + noise * (variable.value == 0)
        self._subject.move()

    def _examine(self) -> tuple[dict[str, Row], list[Cause]]:
        self._differences = FiniteDifferences(self._subject)
        rows = {}
        for name, variables in self._units.items():
            if any(each.escaped for each in variables):
                rows[name] = self._row(name, "undecided", remark=_ESCAPED)
            elif not all(map(self._differences.is_finite, variables)):
                rows[name] = self._row(name, "undecided", remark="the loss or this gradient is NaN or infinite")
        names = [name for name in self._units if name not in rows]
        if not names or self._differences.judge(self._variables(names)).outcome == "agrees":
            return rows | {name: self._agreeing(name) for name in names}, []
        if not self._differences.is_baseline(self._subject.value({})):
            remark = "the same input gives another loss each time"
            return rows | {name: self._row(name, "undecided", remark=remark) for name in names}, []
        found, findings = self._search(names)
        return rows | found, findings

    def _search(self, names: list[str]) -> tuple[dict[str, Row], list[Cause]]:
        self._stage = "looking for cuts and custom backwards"
        ablation = Ablation(self._differences, self._setting.locator)
        silenced = [each for each in ablation.suspects if not each.trusted and self._is_silenced(each)]
        trusted = [each for each in ablation.suspects if each.trusted]
        meant = [each for each in ablation.suspects if not each.trusted and (each.purpose or each in silenced)]
        allowed = [*trusted, *meant]
        others = [each for each in ablation.suspects if each not in allowed]

        verdicts = self._sift(names, ablation.holding(allowed), "comparing")
        rows = {name: self._agreeing(name) for name in names if name not in verdicts}
        bent = list(self._failing(list(rows), ablation.holding(trusted), "surrogates in")) if meant else []
        differing = [name for name, verdict in verdicts.items() if verdict.outcome == "differs"]
        left = list(self._sift(differing, ablation.holding(ablation.suspects), "explaining")) if others else differing
        explained = [name for name in differing if name not in left]

        causes = self._causes(ablation, explained, others, allowed)
        causes |= self._causes(ablation, bent, meant, trusted)
        rows |= {name: self._row(name, "meant") for name in bent}
        rows |= {name: self._judged(name, verdict) for name, verdict in verdicts.items()}
        for name, row in rows.items():
            blamed = [each for each in causes if name in causes[each] and (row.outcome == "meant") == (each in meant)]
            if places := dict.fromkeys(filter(None, map(self._place, blamed))):
                rows[name] = replace(row, remark=", ".join(f"{place.file}:{place.line}" for place in places))
        findings = self._findings({each: affected for each, affected in causes.items() if each not in silenced})
        if unknown := [name for name in differing if not any(name in affected for affected in causes.values())]:
            findings.append(UnexplainedDifference(kind="unexplained", step=None, names=unknown))
        return rows, sorted(findings, key=lambda finding: finding.severity == "note")

    def _findings(self, causes: Mapping[Suspect, list[str]]) -> list[Cause]:
        """One finding for each blamed line, though a Function may be applied at many."""
        by_line: dict[object, tuple[Measured, set[str]]] = {}
        for suspect, affected in causes.items():
            cause = suspect.cause(self._setting.locator)
            by_line.setdefault((cause.kind, cause.purpose, self._place(suspect)), (cause, set()))[1].update(affected)
        return [replace(cause, affected=[n for n in self._units if n in names]) for cause, names in by_line.values()]

    def _place(self, suspect: Suspect) -> Place | None:
        blamed = suspect.cause(self._setting.locator).blamed
        return Place(blamed.file.name, blamed.line) if blamed else None

    def _causes(
        self, ablation: Ablation, names: list[str], candidates: list[Suspect], held: list[Suspect]
    ) -> dict[Suspect, list[str]]:
        """The candidates that account for some modules' differences, each with the modules that it affects."""
        if not names:
            return {}
        self._stage = f"trying {len(candidates)} suspect lines"
        needed = ablation.needed(self._variables(names), candidates, held)
        if len(needed) == 1:
            return {needed[0]: names}
        return {
            suspect: list(self._failing(names, ablation.holding({*held, *needed} - {suspect}), "tracing"))
            for suspect in needed
        }

    def _sift(self, names: list[str], evaluate: Evaluate, doing: str) -> dict[str, Agreement]:
        """The modules that are not shown to agree."""
        verdicts = {
            name: self._differences.judge(self._units[name], evaluate) for name in self._halving(names, evaluate, doing)
        }
        return {name: verdict for name, verdict in verdicts.items() if verdict.outcome != "agrees"}

    def _failing(self, names: list[str], evaluate: Evaluate, doing: str) -> Iterator[str]:
        """The modules that fail the quick comparison. It is cheaper than `_sift`, and proves no difference."""
        singles = self._halving(names, evaluate, doing)
        return (name for name in singles if not self._differences.agree(self._units[name], evaluate))

    def _halving(self, names: list[str], evaluate: Evaluate, doing: str) -> Iterator[str]:
        """Halves each group of modules whose slopes don't agree, and yields the single modules that are left."""
        pending = [names] if names else []
        while pending:
            group = pending.pop()
            self._stage = f"{doing} module {names.index(group[0]) + 1} of {len(names)}"
            if len(group) == 1:
                yield group[0]
            elif not self._differences.agree(self._variables(group), evaluate):
                pending += [group[len(group) // 2 :], group[: len(group) // 2]]

    def _is_silenced(self, suspect: Suspect) -> bool:
        cause = suspect.cause(self._setting.locator)
        return self._ignores(cause.kind, cause.blamed)

    def _ignores(self, kind: Kind, where: Site | SourceNode | None) -> bool:
        place = Place(where.file.name, where.line) if where else None
        return kind in [*self._setting.ignore, *ignored_at(place, self._setting.locator)]

    def _variables(self, names: Sequence[str]) -> list[Variable]:
        return [variable for name in names for variable in self._units[name]]

    def _row(self, name: str, outcome: Outcome, remark: str = "") -> Row:
        return Row(name, outcome, sum(each.value.numel() for each in self._units[name]), remark=remark)

    def _agreeing(self, name: str) -> Row:
        return self._row(
            name, "agrees" if any(each in self._differences.gradients for each in self._units[name]) else "unused"
        )

    def _judged(self, name: str, verdict: Agreement) -> Row:
        if verdict.outcome == "undecided":
            return self._row(name, "undecided", _ROUGH)
        slopes = verdict.comparison
        row = self._row(name, "differs", "line unknown")
        return replace(row, autograd=slopes.autograd / slopes.length, numeric=slopes.numeric / slopes.length)


def _undecided(rows: Mapping[str, Row]) -> int:
    return sum(row.outcome == "undecided" for row in rows.values())
