"""What the tracer shows each call to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gradblame.compat.operations import OpKind

if TYPE_CHECKING:
    from gradblame.compat.patches import Patches
    from gradblame.record.calls import Call
    from gradblame.record.journal import Update
    from gradblame.record.passes import ActivePass

# The kinds of call whose result is a tensor.
PRODUCING = frozenset({OpKind.COMPUTE, OpKind.VIEW, OpKind.MOVE, OpKind.CREATE, OpKind.ALLOCATE, OpKind.WRAP})


class Tracker:
    """Keeps one sort of evidence during traced steps. It records facts, judges nothing, and keeps no tensor."""

    # The kinds of call that it is shown.
    kinds: frozenset[OpKind] = PRODUCING
    # Whether this step is worth checks that hardly ever find anything.
    thorough = False

    def install(self, patches: Patches) -> None:
        """Add hooks that last for the whole watch."""

    def start(self) -> None:
        """Traced steps begin."""

    def stop(self) -> None:
        """They end."""

    def missed(self) -> None:
        """A call went by unseen."""

    def before(self, call: Call) -> None:
        """Skipped for a call that only computes a result, unless some memory is unset."""

    def after(self, call: Call) -> None: ...

    def raised(self, call: Call) -> None: ...

    def before_pass(self, active: ActivePass) -> None: ...

    def leave_pass(self, active: ActivePass) -> None:
        """Whether it succeeded or not."""

    def after_pass(self, active: ActivePass, result: Any) -> None: ...

    def after_marks(self, active: ActivePass) -> None: ...

    def before_update(self, update: Update) -> None: ...

    def after_update(self, update: Update) -> None: ...
