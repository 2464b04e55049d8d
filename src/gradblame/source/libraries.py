"""What gradblame knows about other libraries, where a run can't show it. None of them is imported."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Literal

from gradblame.report.remedies import SetArgument

Topic = Literal["inference tensor", "warm-up", "nested pass", "frozen checkpoint", "uneven means"]


@dataclass(frozen=True)
class Loop:
    """A training loop that a library runs. Advice names its hooks, since the user can't edit its lines."""

    name: str
    # The module and the method that start it.
    starts: tuple[tuple[str, str], ...]
    # The user's method that returns the loss.
    loss_method: str
    # Where to put what must follow each backward pass.
    after_pass: str
    # How to call backward yourself, and how to log a value.
    by_hand: str
    log: str
    clip_setting: str


@dataclass(frozen=True)
class Library:
    packages: tuple[str, ...]
    loop: Loop | None = None
    # A pattern for the files that run the user's training. A finding skips their lines.
    framework_files: str = ""
    # The file that reads every `.grad` in order to clip.
    clipping_file: str = ""
    # The attribute under which its wrapper keeps the user's module.
    wrapped_as: str = ""
    # A dict whose entries its modules serve as attributes, like `_buffers`.
    attribute_table: str = ""
    # The call that resets the state of a whole network, and the import for that.
    reset: tuple[str, str] | None = None
    # Its child processes only load data.
    loads_data: bool = False
    # The argument that switches its nested backward pass off.
    no_nested_pass: SetArgument | None = None
    hints: dict[Topic, str] = field(default_factory=dict)


LIBRARIES = (
    Library(
        ("lightning", "pytorch_lightning"),
        Loop(
            "Lightning",
            (("lightning.pytorch.trainer.trainer", "fit"), ("pytorch_lightning.trainer.trainer", "fit")),
            loss_method="`training_step`",
            after_pass="in `on_train_batch_end`",
            by_hand="set `self.automatic_optimization = False`, and call `self.manual_backward(loss)` and the "
            "optimizers yourself.",
            log="`self.log(name, value, on_epoch=True)` averages a value over the epoch and keeps no graph.",
            clip_setting="gradient_clip_val",
        ),
        framework_files="(pytorch_)?lightning(_fabric|_utilities)?/",
        wrapped_as="_forward_module",
        hints={
            "inference tensor": "Lightning validates under `inference_mode`. If the tensor is cached then, pass "
            "`inference_mode=False` to the Trainer.",
            "warm-up": "a warm-up starts at 0, and Lightning steps a scheduler once an epoch: return it with "
            '`"interval": "step"`.',
            "uneven means": "`accumulate_grad_batches` averages the batches' means. Sum each batch's losses, and "
            "divide by one fixed number, such as the average count of targets in a batch.",
        },
    ),
    Library(
        ("transformers",),
        Loop(
            "Trainer",
            (("transformers.trainer", "train"),),
            loss_method="`compute_loss`",
            after_pass="at the start of `compute_loss`, or in a TrainerCallback's `on_substep_end` and `on_step_end`",
            by_hand="override `training_step`, and call `self.accelerator.backward(loss)` yourself.",
            log="`self.log({name: value.item()})` records a number with the Trainer's own.",
            clip_setting="max_grad_norm",
        ),
        framework_files=r"transformers/trainer\w*\.py",
        clipping_file="transformers/trainer.py",
        hints={
            "frozen checkpoint": "For a model of Transformers, call `model.enable_input_require_grads()`.",
            "uneven means": "give the Trainer a `compute_loss_func(outputs, labels, num_items_in_batch)` that sums the "
            "losses and divides by `num_items_in_batch`. If you override `compute_loss`, use that argument there.",
        },
    ),
    Library(("accelerate",), framework_files="accelerate/", clipping_file="accelerate/accelerator.py"),
    Library(
        ("memcnn",),
        no_nested_pass=SetArgument(
            "InvertibleModuleWrapper",
            "disable",
            "True",
            "the gradients are exact, but the activations are kept in memory",
        ),
        hints={"nested pass": "or, better, upgrade memcnn: 1.5.2 saves the memory with no such pass."},
    ),
    Library(
        ("spikingjelly",),
        attribute_table="_memories",
        reset=("functional.reset_net({})", "from spikingjelly.activation_based import functional"),
    ),
    Library(("snntorch",), reset=("utils.reset({})", "from snntorch import utils")),
    Library(("torchdata",), loads_data=True),
)
LOOPS = {start: each.loop for each in LIBRARIES if each.loop for start in each.loop.starts}


def library_in(name: str) -> Library | None:
    """The library that a module's name or a file's path belongs to."""
    parts = name.split("/") if "/" in name else name.split(".")[:1]
    return next((each for each in LIBRARIES if any(part in each.packages for part in parts)), None)


def hints_on(topic: Topic, loop: Loop | None = None) -> list[str]:
    """The hints of the libraries that the program has imported. With `loop`, only of the one that runs it."""
    imported = (each for each in LIBRARIES if not sys.modules.keys().isdisjoint(each.packages))
    return [each.hints[topic] for each in imported if topic in each.hints and loop in (None, each.loop)]
