"""Hooks on a DataLoader's choice of samples."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from gradblame.compat.patches import Patches
from gradblame.compat.wrapping import Args, wrap


def watch_loaders(
    patches: Patches, fetching: Callable[[object, int], None], chosen: Callable[[object, Any], None]
) -> None:
    """Both callbacks get an object that stands for one epoch of one loader.

    `fetching` gets the number of the batch that the program is asking for. `chosen` gets the indices of each batch, in
    order. With workers that is several batches ahead.
    """

    def before(args: Args) -> None:
        if getattr(args[0], "_in_order", True):
            fetching(args[0]._sampler_iter, args[0]._num_yielded)

    def after(args: Args, indices: Any) -> None:
        chosen(args[0]._sampler_iter, indices)

    wrap(patches, _BaseDataLoaderIter, "_next_index", before=before, after=after)
