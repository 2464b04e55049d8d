"""The advice that a finding gives for each remedy."""

from __future__ import annotations

from gradblame.report import remedies as r
from gradblame.report.remedies import Remedy, listed
from gradblame.wording.frameworks import Terms


def can_be_edited_in(remedy: Remedy, terms: Terms) -> bool:
    """False for a remedy that needs a line inside the framework's loop."""
    match remedy:
        case r.ResetState():
            return not terms.loop_at(remedy.update or remedy.backward)
        case r.Delay():
            return not terms.loop_at(remedy.backward)
        case r.ClearGradients():
            return not terms.loop_at(remedy.update)
    return True


def advice(remedy: Remedy, terms: Terms) -> list[str]:
    """The remedy's `help:` lines."""
    match remedy:
        case r.Delay() if loop := terms.loop_at(remedy.backward):
            late = f"{loop.name} runs backward only after {loop.loss_method} returns"
            return [f"{late}, so make {remedy.what} {loop.after_pass}.", f"or {loop.by_hand}"]
        case r.LogDetached() if terms.loop:
            return [_sentence(remedy, terms), terms.loop.log]
    return [_sentence(remedy, terms)]


def _sentence(it: Remedy, terms: Terms) -> str:
    lines = terms.lines
    match it:
        case r.UseName():
            return f"{lines([it.at])} assigns `{it.wrote}`, which is never read. Did you mean `{it.meant}`?"
        case r.DetachValue():
            unless = f"unless that loss should also train what made `{it.name}`"
            return f"use `{it.name}.detach()` on {lines(it.at)}, {unless}."
        case r.DetachState():
            last, event = (it.update, "update") if it.update else (it.backward, "backward")
            when = loop.after_pass if (loop := terms.loop_at(last)) else f"after each {event} ({lines(last[-1:])})"
            return (
                f"to carry the values on, detach {listed(it.names, most=6)} {when}. Do it there, not at every use, "
                "which would also cut the gradient within one pass."
            )
        case r.ResetState():
            loop = terms.loop_at(it.update or it.backward)
            when = f"at the start of {loop.loss_method}" if loop else "after each one"
            how = f": {listed(it.code.splitlines())}" if it.code else ""
            if it.every:
                how = ": call `{2}()` on every `{1}` in `{0}`".format(*it.every)
            return f"if batches are independent, reset {listed(it.names)} {when}{'' if loop else how}."
        case r.Recompute():
            return f"compute `{it.name}` again for each pass, inside the loop or in `forward`."
        case r.DetachConstant():
            return (
                f"nothing that `{it.name}` comes from is being trained, so make it under `torch.no_grad()` or "
                "detach it where it is made."
            )
        case r.Delay():
            return f"move {it.what} after the last backward pass that needs the old values ({lines(it.backward[-1:])})."
        case r.OutOfPlace():
            return (
                f"make the write on {lines(it.write[-1:])} out of place (`x = x + y` for `x += y`, no "
                f"`inplace=True`), or put `{it.name} = {it.name}.clone()` before it."
            )
        case r.CloneSaved():
            return f"use `{it.name}.clone()` on {lines(it.at)}, so that backward keeps the values that it needs."
        case r.UseNoGrad():
            return f"if {lines(it.write[-1:])} updates or initialises it, put that under `with torch.no_grad():`."
        case r.LogDetached():
            kept = it.name + "".join(it.inside[:1])
            return f"keep `{kept}.detach()`, or `.item()` for a number, on {lines([it.at])}."
        case r.ClearGradients():
            call = f"`{it.helper}`" if it.helper else f"`{it.optimizer}.zero_grad()`"
            verb = f"move {call} from {lines(it.misplaced[-1:])} to" if it.misplaced else f"call {call}"
            if it.before_backward:
                return f"{verb} just before the backward pass on {lines(it.backward[-1:])}."
            return f"{verb} just after the update on {lines(it.update[-1:])}."
        case r.PlaceClip():
            if it.unscale:
                return f"call `{it.unscale}` just before the clip."
            return f"move the clip from {lines(it.clip[-1:])} to just before the update."
        case r.LowerRate():
            return f"lower the learning rate, which is `{it.old}` on {lines([it.at])}: try {it.rate:.2g} or less."
        case r.DropRetain():
            return f"take `retain_graph=True` out of {lines(it.at)}."
        case r.RetainGraph():
            return f"pass `retain_graph=True` on {lines([it.at])}."
        case r.Rewrite():
            return f"on {lines([it.at])}, write `{it.new}` instead of `{it.old}`: {it.why}."
        case r.KeepGraph():
            return it.cure
        case r.EnableGrad() if it.function:
            return f"`{it.function}` is called with recording off, so put `@torch.enable_grad()` above its `def`."
        case r.EnableGrad():
            return f"{lines([it.at])} runs a backward pass of its own, so put it under `with torch.enable_grad():`."
        case r.SetArgument():
            return f"pass `{it.keyword}={it.value}` to `{it.callee}`: {it.why}."
