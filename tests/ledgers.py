"""Builds a ledger by hand, and shows it to one rule. No tensor or hook takes part."""

from types import SimpleNamespace

from gradblame.ledger.records import Pass, Update
from gradblame.ledger.weights import Application, Contribution, Moment, Weight
from gradblame.recorder import events
from gradblame.recorder.guard import Guard
from gradblame.recorder.watch import Watch
from gradblame.report.cause import Cause
from gradblame.settings import Options
from gradblame.source.sites import CallStack


class FakeOptimizer:
    param_groups = ()


class Line(str):
    file = SimpleNamespace(in_library=False)


class Books:
    """Lines are named by strings, which stand in for call sites."""

    def __init__(self, rule):
        # Without the trackers that it needs, whose part is played here.
        alone = type(rule.__name__, (rule,), {"needs": ()})
        self._watch = watch = Watch([alone], Options(), Guard(print))
        self.rule, self.journal, self.ledger = watch.get(alone), watch.journal, watch.ledger
        self.causes: list[Cause] = []
        self._stacks, self._optimizers, self._names = {}, {}, {}
        watch.tracing = True
        watch.names = SimpleNamespace(
            was_cut_short=False,
            holders=lambda: None,
            of_weights=lambda weights, holders=None: {weight: self._names[weight] for weight in weights},
            of_optimizer=lambda optimizer, holders: self._names[optimizer],
        )

    def line(self, name):
        return self._stacks.setdefault(name, CallStack((Line(name),), None, True))

    def now(self, line):
        return Moment(self.line(line), self.journal.pass_count, self.journal.update_count)

    def announce(self, event):
        self.causes += [verdict.cause for verdict in self._watch.verdicts(event)]

    def weight(self, name, **facts):
        weight = Weight((2,), **facts)
        self._names[weight] = name
        return weight

    def optimizer(self, name, *weights):
        real = FakeOptimizer()
        optimizer = self.journal.optimizer_ref(real, self.line(f"{name} = ..."))
        self._optimizers[optimizer], self._names[optimizer] = (real, weights), name
        for weight in weights:
            self.ledger.enter(weight, optimizer)
        return optimizer

    def backward(self, line, *weights, **facts):
        record = Pass(self.journal.pass_count, self.line(line), self.journal.update_count, 0, 0, False, True)
        self.journal.add_pass(record)
        self.announce(events.PassStarting(SimpleNamespace(record=record)))
        self.ledger.fill(Contribution(record, frozenset(weights), **facts))

    def clear(self, line, *weights):
        for weight in weights:
            self.ledger.clear(weight, self.now(line))

    def step(self, line, optimizer):
        update = Update(self.journal.update_count, optimizer, self.line(line), 0, self.journal.pass_count, False)
        self.ledger.apply(Application(optimizer, self.now(line)), self._optimizers[optimizer][1])
        self.announce(events.UpdateStarting(update))
        self.journal.add_update(update)
        self.announce(events.UpdateFinished(update))

    def verdicts(self, finished=True):
        self.announce(events.RunEnded(finished))
        return [(type(cause).__name__, cause.severity) for cause in self.causes]
