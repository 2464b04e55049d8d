"""The words for bad-load."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.source.sites import CallStack
from gradblame.wording.builder import FindingBuilder, describe


@dataclass(frozen=True, kw_only=True)
class BadLoad(Cause):
    kind: Kind = "bad-load"
    severity: Severity = "warning"
    load: CallStack


@dataclass(frozen=True, kw_only=True)
class KeysDiffer(BadLoad):
    loaded: int
    total: int
    # A key that the model lacks a value for, and one that the checkpoint has instead.
    model_key: str
    given: str | None
    # The dict holds no tensors, but perhaps a state dict under one of its keys.
    is_nested: bool


@dataclass(frozen=True, kw_only=True)
class LoadOverwritten(BadLoad):
    write: CallStack | None
    lost: int
    total: int


@dataclass(frozen=True, kw_only=True)
class LoadDropped(BadLoad):
    trained: CallStack


@dataclass(frozen=True, kw_only=True)
class LoadedItself(BadLoad):
    taken: CallStack
    was_trained: bool


@describe.register
def _keys_differ(cause: KeysDiffer, out: FindingBuilder) -> None:
    share = f"only {cause.loaded}" if cause.loaded else "none"
    out.message = f"the checkpoint's keys don't match the model's, so it fills {share} of {cause.total} parameters"
    out.add_event("written", cause.load, "`strict=False` skips each key that doesn't match", blamed=True)
    key, given = cause.model_key, cause.given
    if given is None:
        out.help.append(f"the dict is empty. If it was filtered, compare its keys with the model's, such as `{key}`.")
    elif cause.is_nested:
        out.help.append(f"this dict has keys such as `{given}`, and no weights. Load the entry that holds the weights.")
    elif given.endswith(f".{key}"):
        prefix = given.removesuffix(key)
        out.help.append(f'load `{{k.removeprefix("{prefix}"): v for k, v in state.items()}}`, where `state` is the dict.')
    elif key.endswith(f".{given}"):
        prefix = key.removesuffix(given)
        out.help.append(f'load `{{"{prefix}" + k: v for k, v in state.items()}}`, where `state` is the dict.')
    else:
        out.help.append("rename the checkpoint's keys, or the model's layers, so that they match.")
    if given is not None and not cause.is_nested:
        out.notes.append(f"the model has `{key}`, and the checkpoint has `{given}`.")
    out.help.append("check the `missing_keys` that `load_state_dict` returns, or take out `strict=False`.")


@describe.register
def _overwritten(cause: LoadOverwritten, out: FindingBuilder) -> None:
    out.message = f"{cause.lost} of the {cause.total} loaded parameters are initialised again before they are trained"
    out.add_event("made", cause.load, "the checkpoint is loaded here")
    calls = cause.write.calls if cause.write else ()
    # The call that follows the load in the same function, such as `self.apply(init)`.
    outer = next((site for site in calls if site not in cause.load.calls), None)
    is_indirect = outer is not None and outer is not calls[-1]
    if is_indirect:
        out.add_event("written", outer, "this call reaches the loaded layers too", blamed=True)
    out.add_event("written", cause.write, "their values are overwritten here", blamed=not is_indirect)
    out.help.append("initialise the model before the load, or initialise only the layers that are new.")


@describe.register
def _dropped(cause: LoadDropped, out: FindingBuilder) -> None:
    out.message = "the checkpoint is loaded into a model that is thrown away, and a new one is trained instead"
    out.add_event("written", cause.load, "this model is loaded, and never used", blamed=True)
    caller = cause.load.calls[-2] if len(cause.load.calls) > 1 else None
    out.add_event("made", caller, "it was loaded inside this call")
    out.add_event("passed", cause.trained, "a model of the same shape is trained here, from the start", cause.step)
    out.help.append(
        "train the model that was loaded. If a function returns it, keep the result; and don't build the model again "
        "after the load."
    )


@describe.register
def _loaded_itself(cause: LoadedItself, out: FindingBuilder) -> None:
    out.message = "the model is loaded with its own current weights, so the load changes nothing"
    out.add_event("made", cause.taken, "this dict refers to the weights, and holds no copy", blamed=cause.was_trained)
    out.add_event("written", cause.load, "each weight is copied onto itself", blamed=not cause.was_trained)
    if cause.was_trained:
        out.help.append("the dict changes with each update. To keep the weights, put `copy.deepcopy(...)` around it.")
    else:
        out.help.append("no entry of this dict was replaced. Compare the checkpoint's keys with the model's.")
