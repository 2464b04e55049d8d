"""Files written whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def staged(path: str, data: bytes) -> Iterator[str]:
    """A file beside `path`, with its owner and mode, to be moved there by `os.replace`. If it isn't, it is removed."""
    draft = os.path.join(os.path.dirname(path), f".gradblame-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(OSError):
                os.chown(draft, (old := os.stat(path)).st_uid, old.st_gid)
            with suppress(OSError):
                # This copies extended attributes and access lists too.
                shutil.copystat(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        with suppress(OSError):
            os.unlink(draft)
