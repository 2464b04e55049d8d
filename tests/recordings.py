"""Records scripts in this process, and reads the pairs of programs in tests/compare/pairs."""

from __future__ import annotations

import contextlib
import gc
import io
import random
import re
import runpy
import tomllib
from dataclasses import dataclass
from pathlib import Path

from scripts import _as_fresh_process
from support import gradblame

from gradblame.compare.capture.recorder import start_recording
from gradblame.compare.comparison import RunComparison, compare
from gradblame.compare.files import read_recording, to_bytes
from gradblame.compare.recording import DEFAULT_STEPS, Recording
from gradblame.recorder.guard import Guard
from gradblame.settings import Options

PAIRS = Path(__file__).parent / "compare" / "pairs"
_SIDE = re.compile(r"^(\s*)#- ?(.*)$|^(.*?)\s*#\+( blame)?$|^(.*?)\s*#: blame$")


class _Enough(BaseException):
    pass


def record_script(path: Path, steps: int | None = None, first_step: int = 1) -> Recording:
    """It goes through a file, so that every test also checks the format."""
    parts = []

    def enough(process):
        parts.append(process)
        raise _Enough

    with _as_fresh_process(path.parent), contextlib.redirect_stdout(io.StringIO()):
        random.seed(0)
        # A watch searches the heap for optimizers, which is slow here.
        gc.freeze()
        recorder = start_recording(Options(script=str(path), steps=steps, first_step=first_step), Guard(print), enough)
        gc.unfreeze()
        try:
            # Kept alive, under a name that the search for names skips.
            _ = runpy.run_path(str(path), run_name="__main__")
            parts.append(recorder.finish())
        except _Enough:
            pass
        finally:
            recorder.watch.stop()
    path.with_suffix(".rec").write_bytes(to_bytes(Recording([path.name], steps or DEFAULT_STEPS, parts)))
    return read_recording(path.with_suffix(".rec"))


def record_process(path: Path) -> Recording:
    saved = path.with_suffix(".rec")
    done = gradblame(path.parent, "record", "-o", saved.name, path.name, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert done.returncode == 0, done.stderr
    return read_recording(saved)


def record_text(path: Path, text: str) -> Recording:
    path.write_text(text)
    return (record_process if "multiprocessing" in text else record_script)(path)


def compare_texts(folder: Path, old: str, new: str) -> RunComparison:
    return compare(record_text(folder / "old.py", old), record_text(folder / "new.py", new))


@dataclass(frozen=True)
class Pair:
    """tests/compare/pairs/README.md has the format."""

    name: str
    truth: dict
    old: str
    new: str
    blame: list[int]
    helpers: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> Pair:
        header, text = re.fullmatch(r'"""(.*?)"""\n(.*)', path.read_text(), re.DOTALL).groups()
        text, *files = re.split(r"^#== (\S+)\n", text, flags=re.MULTILINE)
        old, new, blame = [], [], []
        for line in text.splitlines():
            found = _SIDE.match(line)
            if found and found[2] is not None:
                old.append(found[1] + found[2])
                continue
            code = line if not found else found[5] if found[3] is None else found[3]
            new.append(code)
            old += [code] if not found or found[3] is None else []
            blame += [len(new)] if line.endswith(" blame") and found else []
        truth = tomllib.loads(header.partition("\n\n")[2])
        helpers = dict(zip(files[::2], files[1::2], strict=True))
        return cls(path.stem, truth, "\n".join(old) + "\n", "\n".join(new) + "\n", blame, helpers)

    @property
    def is_slow(self) -> bool:
        return any(
            word in self.old + self.new for word in ("multiprocessing", "torch.compile", "lightning", "accelerate")
        )

    def compared(self, folder: Path) -> tuple[RunComparison, RunComparison]:
        """The old with the new, and the other way round."""
        for name, text in self.helpers.items():
            (folder / name).write_text(text)
        old, new = record_text(folder / "old.py", self.old), record_text(folder / "new.py", self.new)
        return compare(old, new), compare(new, old)


def all_pairs() -> list[Pair]:
    return [Pair.read(path) for path in sorted(PAIRS.glob("*.py"))]
