"""The last resort for an autograd error."""

from gradblame.causes.unexplained import Unexplained
from gradblame.compat.errors import Failure, message_of
from gradblame.record.events import Failed
from gradblame.rules.base import Found, Rule, on


class UnexplainedErrors(Rule):
    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        # These errors need not concern gradients, unless a rule has found a NaN behind them.
        if event.failure not in (Failure.NAN_GRADIENT, Failure.BAD_VALUES, Failure.MAYBE_NAN):
            headline = message_of(event.error).partition("\n")[0][:300]
            yield Unexplained(event.stack, headline, kind="unexplained", step=self.journal.step)
