"""From a cause to its finding. The `words` of its kind must have been imported."""

from __future__ import annotations

from gradblame.report.cause import Cause
from gradblame.report.model import Finding
from gradblame.source.sites import CallStack, Locator
from gradblame.wording.builder import FindingBuilder, describe
from gradblame.wording.frameworks import Terms


def finding_for(cause: Cause, locator: Locator, cut_short: bool = False, failed_at: CallStack | None = None) -> Finding:
    """`cut_short`: the search for the cause's names ran into its limit."""
    out = FindingBuilder(cause.kind, cause.severity, cause.step, Terms(locator), graph=cause.graph)
    out.rerun = ["--focus", str(cause.focus)] if cause.focus else None
    describe(cause, out)
    out.name(*cause.names)
    if cut_short:
        out.notes.append("the search for names stopped at its limit, so tensors in very large containers have none.")
    if failed_at is not None and not any(event.role == "failed" for event in out.events):
        out.add_event("failed", failed_at, "PyTorch refuses it", out.step)
    return out.finding()
