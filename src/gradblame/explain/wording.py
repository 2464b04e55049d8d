"""From any cause to its finding."""

from __future__ import annotations

from gradblame.causes.base import Cause
from gradblame.causes.unexplained import Unexplained
from gradblame.explain import (  # noqa: F401 (each registers its causes)
    crashes,
    cut_gradient,
    gradients,
    graph_leak,
    loss_misuse,
    replicas,
    values,
    wrong_backward,
)
from gradblame.explain.builder import FindingBuilder, describe
from gradblame.explain.frameworks import Terms
from gradblame.report.model import Finding
from gradblame.source.sites import CallStack, Locator


@describe.register
def _(cause: Unexplained, out: FindingBuilder) -> None:
    out.message = "autograd raised an error, and the record does not show its cause"
    if cause.lost_peer:
        out.message = "another rank ended during this backward pass, so the fault is to be found there"
    out.add_event("failed", cause.stack, "fails here", cause.step)
    out.add_library_event("failed", cause.stack, "in this call", cause.step)
    out.notes.append(f"PyTorch says: {cause.headline}")


def finding_for(cause: Cause, locator: Locator, cut_short: bool = False, failed_at: CallStack | None = None) -> Finding:
    """`cut_short`: the search for the cause's names ran into its limit."""
    out = FindingBuilder(cause.kind, cause.severity, cause.step, Terms(locator), graph=cause.graph)
    out.rerun = ["--focus", str(cause.focus)] if cause.focus else None
    describe(cause, out)
    out.name(*cause.names)
    if cut_short:
        out.notes.append("the search for names stopped at its limit, so holders in very large containers are left out.")
    if failed_at is not None and not any(event.role == "failed" for event in out.events):
        out.add_event("failed", failed_at, "PyTorch refuses it", out.step)
    return out.finding()
