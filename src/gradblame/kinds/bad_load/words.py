"""The words for bad-load."""

from __future__ import annotations

from dataclasses import dataclass

from gradblame.report.cause import Cause
from gradblame.report.kinds import Kind
from gradblame.report.model import Severity
from gradblame.source.flow import user_calls
from gradblame.source.sites import CallStack
from gradblame.source.syntax import callee_name
from gradblame.wording.builder import FindingBuilder, describe


@dataclass(frozen=True, kw_only=True)
class BadLoad(Cause):
    kind: Kind = "bad-load"
    severity: Severity = "warning"
    step: int | None = None
    load: CallStack


@dataclass(frozen=True, kw_only=True)
class KeysDiffer(BadLoad):
    # How many parameters it fills, and how many the model has.
    counts: tuple[int, int]
    # A key that the model lacks a value for, and one that the checkpoint has instead.
    model_key: str
    given: str | None
    # The dict holds no tensors, but perhaps a state dict under one of its keys.
    is_nested: bool


@dataclass(frozen=True, kw_only=True)
class LoadOverwritten(BadLoad):
    write: CallStack | None
    # How many parameters were overwritten, and how many were loaded.
    counts: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class LoadDropped(BadLoad):
    trained: CallStack
    # False if the file was only read.
    had_model: bool


@dataclass(frozen=True, kw_only=True)
class LoadedItself(BadLoad):
    taken: CallStack
    was_trained: bool


@describe.register
def _keys_differ(cause: KeysDiffer, out: FindingBuilder) -> None:
    loaded, total = cause.counts
    share = f"only {loaded}" if loaded else "none"
    out.message = f"the checkpoint's keys don't match the model's, so it fills {share} of {total} parameters"
    out.add_event("written", cause.load, "`strict=False` skips each key that doesn't match", blamed=True)
    key, given = cause.model_key, cause.given
    if given is None:
        out.help.append(f"the dict is empty. If it was filtered, compare its keys with the model's, such as `{key}`.")
    elif cause.is_nested:
        out.help.append(f"this dict has keys such as `{given}`, and no weights. Load the entry that holds the weights.")
    elif given.endswith(f".{key}"):
        prefix = given.removesuffix(key)
        out.help.append(
            f'load `{{k.removeprefix("{prefix}"): v for k, v in state.items()}}`, where `state` is the dict.'
        )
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
    lost, total = cause.counts
    out.message = f"{lost} of the {total} loaded parameters are initialised again before they are used"
    out.add_event("made", cause.load, "the checkpoint is loaded here")
    applied = next((call for call in user_calls(cause.write) if callee_name(call.node) == "apply"), None)
    out.add_event("written", applied, "this call reaches the loaded layers too", blamed=True)
    out.add_event("written", cause.write, "their values are replaced here", blamed=applied is None)
    out.help.append("initialise the model before the load, or initialise only the layers that are new.")


@describe.register
def _dropped(cause: LoadDropped, out: FindingBuilder) -> None:
    if cause.had_model:
        out.message = "the checkpoint is loaded into a model that is never used, and another one is trained instead"
        out.add_event("written", cause.load, "this model is loaded, and never used", blamed=True)
        out.help.append("train the model that was loaded: keep it if a function returns it, and don't build it again.")
    else:
        out.message = "the checkpoint is read, but its weights are never put into the model"
        out.add_event("made", cause.load, "nothing uses these weights before the training starts", blamed=True)
        out.help.append(
            "give them to the model's `load_state_dict`. Changing what `state_dict()` returns is not enough."
        )
    out.add_event("passed", cause.trained, "a model of the same shape is trained here, with other weights", cause.step)


@describe.register
def _loaded_itself(cause: LoadedItself, out: FindingBuilder) -> None:
    out.message = "the model is loaded with its own current weights, so the load changes nothing"
    out.add_event("made", cause.taken, "this dict refers to the weights, and holds no copy", blamed=cause.was_trained)
    out.add_event("written", cause.load, "each weight is copied onto itself", blamed=not cause.was_trained)
    if cause.was_trained:
        out.help.append("the dict changes with each update. To keep the weights, put `copy.deepcopy(...)` around it.")
    else:
        out.help.append("no entry of this dict was replaced. Compare the checkpoint's keys with the model's.")
