"""A script can't tell the sandbox from the real file system, and the real one doesn't change."""

from __future__ import annotations

import shutil
import textwrap
from pathlib import Path

import pytest
from support import python, write

from gradblame.launch.sandbox import landlock

WHOLE = """
import sys
from gradblame.launch import sandbox
sandbox.enter(sys.argv[1], sys.argv[1], {})
"""
# With no help from the kernel, as on macOS.
REDIRECT_ONLY = WHOLE.replace("{})", "{}, landlocked=False)")
PRELUDE = """
import glob, os, shutil, tempfile
from pathlib import Path
START = os.getcwd()

def attempt(function, *args):
    try:
        print(function(*args))
    except OSError as error:
        print(type(error).__name__)
"""
SHOW_TREE = """
os.chdir(START)
for folder, folders, files in sorted(os.walk(".")):
    print(folder, sorted(folders), [(name, Path(folder, name).read_bytes()) for name in sorted(files)])
print(sorted(glob.glob("**/*.pt", recursive=True)), sorted(map(str, Path().rglob("*.pt"))))
"""
SCRIPTS = {
    "overwrite": """
        with open("best.pt", "w") as file:
            file.write("new")
        print(file.name)
        Path(START, "runs/1/last.pt").write_text("absolute")
    """,
    "append and update": """
        print("more", file=open("best.pt", "a"), flush=True)
        with open("runs/1/last.pt", "r+b") as file:
            file.write(b"L")
        os.truncate("runs/2/last.pt", 2)
    """,
    "descriptors": """
        os.write(os.open("best.pt", os.O_WRONLY | os.O_TRUNC), b"raw")
        runs = os.open("runs", os.O_RDONLY)
        os.unlink("1/last.pt", dir_fd=runs)
        attempt(open, "best.pt", "x")
    """,
    "remove and make again": """
        shutil.rmtree("runs")
        print(os.path.exists("runs/1/last.pt"), sorted(os.listdir()))
        os.makedirs("runs/1")
        Path("runs/1/log").touch()
        Path("best.pt").unlink()
        os.remove("latest.pt")
    """,
    "rotate": """
        os.rename("best.pt", "older.pt")
        Path("best.tmp").write_text("new")
        os.replace("best.tmp", "best.pt")
        print("on", file=open("older.pt", "a"), flush=True)
    """,
    "move folders": """
        Path("runs/1/extra").write_text("x")
        os.remove("runs/2/last.pt")
        shutil.move("runs", "archive")
        shutil.copytree("archive", "copy")
        Path("archive/1/last.pt").write_text("changed")
        os.rename("archive/1", "one")
    """,
    "links": """
        Path("latest.pt").write_text("through a link")
        os.symlink(os.path.abspath("runs/1/last.pt"), "mine.pt")
        Path("mine.pt").write_text("through a new link")
        os.link("runs/2/last.pt", "hard.pt")
        Path("hard.pt").write_text("through a hard link")
        print(os.readlink("latest.pt"), Path("mine.pt").is_symlink())
    """,
    "working folder": """
        os.makedirs("out/today")
        os.chdir("out/today")
        print(Path("../../best.pt").read_text())
        Path(os.getcwd(), "..", "..", "best.pt").write_text("from below")
        Path("log").write_text("here")
    """,
    "temporary files": """
        with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
            file.write(b"staged")
        os.replace(file.name, "best.pt")
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as nameless:
            shutil.copy2("best.pt", folder)
            shutil.move(os.path.join(folder, "best.pt"), "runs/moved.pt")
            nameless.write(b"x")
    """,
    "modes and times": """
        os.chmod("best.pt", 0o600)
        os.utime("best.pt", (1, 1))
    """,
    "errors": """
        attempt(open, "missing/file", "w")
        attempt(open, "missing")
        attempt(open, "runs", "w")
        attempt(os.mkdir, "runs")
        attempt(os.rmdir, "runs")
        attempt(os.remove, "missing")
        attempt(os.listdir, "best.pt")
        attempt(os.rename, "runs", "runs/1/inside")
        print("quiet", file=open(os.devnull, "w"))
    """,
    "standard library": """
        import gzip, logging, sqlite3, tarfile, zipfile
        logging.basicConfig(filename="best.pt", format="%(message)s")
        logging.warning("logged")
        for opener in (gzip.open, tarfile.open, zipfile.ZipFile):
            opener("runs/1/last.pt", "w").close()
        database = sqlite3.connect("runs/new.db")
        database.execute("create table t (x)")
        database.close()
        print(os.path.getsize("runs/new.db") > 0)
        os.remove("runs/new.db")
    """,
    "numpy": """
        import numpy as np
        np.save("runs/array.npy", np.arange(3))
        np.savetxt("best.pt", np.arange(2))
        np.arange(2, dtype="uint8").tofile("runs/1/last.pt")
        np.memmap("runs/2/last.pt", mode="r+")[0] = 65
        print(np.load("runs/array.npy"), np.loadtxt("best.pt"))
    """,
}


@pytest.fixture
def work(tmp_path: Path) -> Path:
    folder = tmp_path / "work"
    for name in ("best.pt", "runs/1/last.pt", "runs/2/last.pt"):
        write(folder / name, f"old {name}")
    (folder / "latest.pt").symlink_to("best.pt")
    (tmp_path / "scratch").mkdir()
    return folder


def fingerprint(folder: Path) -> dict[Path, object]:
    return {
        path: (path.lstat().st_mode, path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def output(folder: Path, setup: str, script: str) -> str:
    done = python(folder, "-B", "-c", setup + PRELUDE + textwrap.dedent(script), str(folder.parent / "scratch"))
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("setup", [REDIRECT_ONLY, WHOLE], ids=["redirect", "whole"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_sees_its_own_changes_and_the_user_sees_none(work: Path, name: str, setup: str) -> None:
    script = textwrap.dedent(SCRIPTS[name]) + SHOW_TREE
    plain = shutil.copytree(work, work.with_name("plain"), symlinks=True)
    before, plain_before = fingerprint(work), fingerprint(plain)
    assert output(work, setup, script) == output(plain, "", script)
    assert fingerprint(work) == before
    assert name == "errors" or fingerprint(plain) != plain_before


def test_data_is_read_where_it_lies(work: Path) -> None:
    script = """
        os.rename("runs", "renamed")
        print(os.fstat(os.open("renamed/1/last.pt", os.O_RDONLY)).st_ino)
    """
    assert int(output(work, WHOLE, script)) == (work / "runs/1/last.pt").stat().st_ino


def test_data_in_the_temporary_folder_is_still_found(work: Path) -> None:
    script = WHOLE + "import tempfile; print(open(tempfile.gettempdir() + '/best.pt').read())"
    done = python(work, "-B", "-c", script, str(work.parent / "scratch"), env={"TMPDIR": str(work)})
    assert done.stdout == "old best.pt\n", done.stderr


def test_a_write_that_is_not_redirected_is_refused(work: Path) -> None:
    before = fingerprint(work)
    script = """
        import io, posix
        attempt(io.FileIO, "best.pt", "w")
        attempt(posix.remove, "best.pt")
    """
    assert output(work, REDIRECT_ONLY, script).split() == ["PermissionError"] * 2
    assert fingerprint(work) == before


@pytest.mark.skipif(not landlock.version(), reason="the kernel has no Landlock")
def test_the_kernel_stops_a_child_process(work: Path) -> None:
    before = fingerprint(work)
    script = """
        import subprocess
        for command in ("echo new > best.pt", "rm -r runs", "mv best.pt other.pt", "cat best.pt > $TMPDIR/copy"):
            print(subprocess.run(command, shell=True, capture_output=True).returncode == 0)
    """
    assert output(work, WHOLE, script).split() == ["False", "False", "False", "True"]
    assert fingerprint(work) == before


def test_an_edited_module_is_imported_in_place_of_its_file_and_its_bytecode(work: Path) -> None:
    module = write(work / "layers.py", "def width():\n    return 1\n")
    assert python(work, "-m", "compileall", "layers.py").returncode == 0
    setup = WHOLE.replace("{}", repr({str(module.resolve()): b"def width():\n    return 2\n"}))
    script = "import inspect, layers; print(layers.width(), inspect.getsource(layers.width).split()[-1])"
    assert output(work, setup, script).split() == ["2", "2"]
    assert "return 1" in module.read_text()


def test_a_python_that_the_script_starts_is_redirected_too(work: Path, tmp_path: Path) -> None:
    write(tmp_path / "site" / "sitecustomize.py", "GREETING = 'the user has one too'")
    before = fingerprint(work)
    child = "import sitecustomize; open('best.pt', 'w').write(sitecustomize.GREETING)"
    script = f"import subprocess; subprocess.run([sys.executable, '-c', {child!r}]); print(open('best.pt').read())"
    scratch = str(work.parent / "scratch")
    done = python(work, "-B", "-c", REDIRECT_ONLY + script, scratch, env={"PYTHONPATH": str(tmp_path / "site")})
    assert (done.stdout, done.stderr) == ("the user has one too\n", "")
    assert fingerprint(work) == before


@pytest.mark.skipif(not landlock.version(), reason="the kernel has no Landlock")
def test_files_move_between_folders_under_the_first_landlock(work: Path) -> None:
    first = WHOLE.replace("sandbox.enter", "sandbox.landlock.version = lambda: 1\nsandbox.enter")
    script = """
        os.makedirs("new/deep")
        Path("new/deep/a").write_text("moved")
        os.replace("new/deep/a", "new/a")
        os.rename("new", "runs/new")
        print(Path("runs/new/a").read_text(), os.path.exists("new"))
    """
    assert output(work, first, script).split() == ["moved", "False"]
