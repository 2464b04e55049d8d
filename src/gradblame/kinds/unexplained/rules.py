"""The last resort for an autograd error."""

import re

from gradblame.compat.errors import Failure, message_of
from gradblame.kinds.unexplained.words import Unexplained
from gradblame.recorder.events import Failed
from gradblame.recorder.watch import Found, Tracker, on
from gradblame.report.model import Severity

# In the words of gloo and NCCL.
_LOST_PEER = re.compile("Connection (closed|reset) by peer|Broken pipe|remote process exit")


class UnexplainedErrors(Tracker):
    @on(Failed)
    def _failed(self, event: Failed) -> Found:
        # These errors need not concern gradients, unless a rule has found a NaN behind them.
        if event.failure not in (Failure.NAN_GRADIENT, Failure.BAD_VALUES, Failure.MAYBE_NAN):
            headline = message_of(event.error).partition("\n")[0][:300]
            lost_peer = bool(_LOST_PEER.search(headline))
            severity: Severity = "note" if lost_peer else "error"
            yield Unexplained(
                event.stack, headline, lost_peer, kind="unexplained", step=self.journal.step, severity=severity
            )


RULES = [UnexplainedErrors]
