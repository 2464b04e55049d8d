"""A program can't tell the sandbox from the real file system, and the real one doesn't change."""

from __future__ import annotations

import errno
import os
import random
import shutil
import stat
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from reruns import fingerprint, python_in_sandbox, rerun, without_system_calls
from support import python, write

from gradblame.launch.sandbox.rules import Content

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
        print(os.stat("best.pt").st_mode, os.stat("best.pt").st_mtime)
        os.fchmod(os.open("runs/1/last.pt", os.O_RDONLY), 0o600)
        os.utime(os.open("runs/2/last.pt", os.O_RDONLY), (1, 1))
        os.chmod("runs", 0o700)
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
    "beneath Python's functions": """
        import ctypes, io
        io.FileIO("best.pt", "w").write(b"raw")
        libc = ctypes.CDLL(None)
        libc.rename(b"runs/1", b"runs/one")
        libc.unlink(b"runs/2/last.pt")
        reader = os.open("runs/one/last.pt", os.O_RDONLY)
        Path(f"/proc/self/fd/{reader}").write_text("opened again")
    """,
    "shell": """
        import subprocess
        for command in (
            "echo new > best.pt; echo more >> runs/1/last.pt; cat best.pt runs/1/last.pt",
            "mkdir -p out/today && cd out/today && pwd -P | tail -c 10 && cp -a ../../runs . && ls -R",
            "mv runs/2 runs/3; rm -rf runs/1; find . -type f | sort; ln -sfn runs/3 newest; ls newest/",
            "sed -i s/new/newer/ best.pt; tar cf $TMPDIR/all.tar runs; rm -r runs; tar xf $TMPDIR/all.tar",
            "printf '#!/bin/sh\\\\necho $0 $1' > made.sh; chmod +x made.sh; ./made.sh word; echo err > /dev/stderr",
            "cp /bin/echo out; out/echo copied; rm out/echo",
        ):
            print(subprocess.run(command, shell=True, check=True, capture_output=True).stdout)
    """,
    "other Pythons": """
        import subprocess, sys
        for start in ([sys.executable, "-I"], ["env", "-i", sys.executable], ["env", "PYTHONPATH=.", sys.executable]):
            subprocess.run([*start, "-c", "print('child', file=open('best.pt', 'a'))"], check=True)
    """,
    "threads": """
        from concurrent.futures import ThreadPoolExecutor
        def save(number):
            Path(f"runs/{number}.tmp").write_text(str(number))
            os.replace(f"runs/{number}.tmp", f"runs/{number}.pt")
            print("x", file=open("best.pt", "a"), flush=True)
        list(ThreadPoolExecutor(8).map(save, range(40)))
    """,
    "a folder that takes many calls to list": """
        for number in range(1500):
            Path(f"runs/1/a-rather-long-name-of-a-sample-{number}").touch()
        folder = os.open("runs/1", os.O_RDONLY)
        print(next(os.scandir(folder)) is not None, len(os.listdir(folder)), len(os.listdir(folder)))
        for entry in os.scandir("runs/1"):
            os.remove(entry)
    """,
    "sockets and shared memory": """
        import multiprocessing.managers, socket
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            server.bind("runs/socket")
            server.listen()
            client.connect("runs/socket")
            attempt(socket.socket(socket.AF_UNIX).bind, "runs/socket")
        os.remove("runs/socket")
        with multiprocessing.managers.SyncManager("runs/manager", ctx=multiprocessing.get_context("fork")) as manager:
            print(manager.list([1, 2])[1], multiprocessing.Lock().acquire())
    """,
    "signals": """
        import signal, subprocess
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        for number in range(300):
            Path("best.pt").write_text(str(os.stat("best.pt").st_size))
        signal.setitimer(signal.ITIMER_REAL, 0)
        child = subprocess.Popen(["sleep", "100"])
        child.send_signal(signal.SIGSTOP)
        print(os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1]))
        child.kill()
        print(child.wait())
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
    return folder


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", None)


def assert_as_without_a_sandbox(work: Path, script: str) -> None:
    script = PRELUDE + textwrap.dedent(script) + SHOW_TREE
    plain = shutil.copytree(work, work.with_name("plain"), symlinks=True)
    before = fingerprint(work.parent)
    said = python_in_sandbox(work, script)
    assert fingerprint(work.parent) == before
    done = python(plain, "-B", "-c", script)
    assert done.returncode == 0, done.stderr
    assert said == done.stdout


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_sees_its_own_changes_and_the_user_sees_none(work: Path, name: str) -> None:
    assert_as_without_a_sandbox(work, SCRIPTS[name])


@pytest.mark.parametrize("seed", range(6))
def test_random_operations_do_what_they_do_without_a_sandbox(work: Path, seed: int) -> None:
    draw = random.Random(seed)
    folders, names = (
        ["", "", "", "runs/", "runs/1/", "a/", "a/1/", "runs/../"],
        "runs 1 2 a b best.pt last.pt latest.pt",
    )
    operations = [
        "os.mkdir({})",
        "os.rmdir({})",
        "os.remove({})",
        *["os.rename({}, {})"] * 3,
        "os.symlink({}, {})",
        "os.link({}, {}, follow_symlinks=False)",
        "Path({}).write_text({})",
        "os.write(os.open({}, os.O_WRONLY | os.O_APPEND), b'+')",
        "Path({}).read_text()",
        "sorted(os.listdir({}))",
    ]
    lines = []
    for _ in range(400):
        paths = [repr(draw.choice(folders) + draw.choice(names.split())) for _ in range(2)]
        lines.append(f"try: print({draw.choice(operations).format(*paths)})\nexcept OSError: print({len(lines)})\n")
    # Links that lead nowhere would stop the listing at the end.
    lines.append("[each.unlink() for each in list(Path().rglob('*')) if each.is_symlink()]\n")
    assert_as_without_a_sandbox(work, "".join(lines))


def test_libraries_that_open_files_in_c(work: Path) -> None:
    h5py, lmdb = pytest.importorskip("h5py"), pytest.importorskip("lmdb")
    with h5py.File(work / "data.h5", "w") as file:
        file["a"] = [1, 2]
    with lmdb.open(str(work / "lm")) as store, store.begin(write=True) as transaction:
        transaction.put(b"a", b"1")
    before = fingerprint(work)
    script = """
        import h5py, lmdb
        for is_reading in (True, False, True):
            with lmdb.open("lm", readonly=is_reading) as store, store.begin(write=not is_reading) as transaction:
                print(transaction.get(b"a") if is_reading else transaction.put(b"a", b"2"))
        with h5py.File("data.h5", "r+") as file:
            file["a"][0] = 7
        print(h5py.File("data.h5")["a"][0])
    """
    assert python_in_sandbox(work, script).split() == ["b'1'", "True", "b'2'", "7"]
    assert fingerprint(work) == before


def test_data_is_read_where_it_lies(work: Path) -> None:
    script = """
        import os
        os.rename("runs", "renamed")
        print(os.fstat(os.open("renamed/1/last.pt", os.O_RDONLY)).st_ino)
    """
    assert int(python_in_sandbox(work, script)) == (work / "runs/1/last.pt").stat().st_ino


@pytest.fixture
def large(work: Path) -> Path:
    with open(work / "tokens.bin", "wb") as file:
        file.write(b"first")
        file.truncate(70 << 20)
    return work / "tokens.bin"


def test_a_large_file_that_is_opened_for_writing_and_only_read_is_not_copied(work: Path, large: Path) -> None:
    script = """
        import fcntl, os, numpy as np
        file = open("tokens.bin", "r+b")
        fcntl.lockf(file, fcntl.LOCK_EX)
        print(os.fstat(file.fileno()).st_ino, fcntl.fcntl(file, fcntl.F_GETFL) & os.O_RDWR, np.memmap("tokens.bin")[0])
    """
    assert python_in_sandbox(work, script).split() == [str(each) for each in (large.stat().st_ino, os.O_RDWR, ord("f"))]


@pytest.mark.parametrize(
    "writing",
    ["mapped[0] = 70", "os.pwrite(file.fileno(), b'F', 0)", "os.write(os.open(file.name, os.O_WRONLY), b'F')"],
)
def test_a_large_file_that_is_written_after_all_is_seen_as_written(work: Path, large: Path, writing: str) -> None:
    script = f"""
        import os, numpy as np
        file, mapped, other = open("tokens.bin", "r+b"), np.memmap("tokens.bin"), np.memmap("tokens.bin")
        {writing}
        print(bytes(other[:5]).decode(), open("tokens.bin").read(5))
    """
    assert python_in_sandbox(work, script).split() == ["First", "First"]
    assert large.open("rb").read(5) == b"first"


def test_a_real_segmentation_fault_still_kills_the_program(work: Path, large: Path) -> None:
    script = "import ctypes, numpy; tokens = numpy.memmap('tokens.bin'); ctypes.string_at(8)"
    assert rerun(work, [sys.executable, "-c", script])[0].status == -11


def test_data_in_shared_memory_is_found_and_kept(work: Path) -> None:
    data = write(Path("/dev/shm", f"gradblame-test-{os.getpid()}"), "cached")
    try:
        script = f"import os; print(open('{data}').read()); os.remove('{data}'); open('{data}.new', 'w')"
        assert python_in_sandbox(work, script) == "cached\n"
        assert list(data.parent.glob(f"{data.name}*")) == [data]
    finally:
        data.unlink()


def test_a_program_may_empty_its_temporary_folder(work: Path) -> None:
    write(work.parent / "scratch" / "old", "kept")
    done, said = rerun(
        work, ["sh", "-c", 'ls "$TMPDIR"; rm -r "$TMPDIR"/*; ls "$TMPDIR"; echo new > best.pt; cat best.pt']
    )
    assert (done.status, said) == (0, "old\nnew\n")
    assert os.listdir(work.parent / "scratch") == ["old"]


def test_allowed_paths_are_really_written_and_no_others(work: Path) -> None:
    script = """
        import os, shutil
        open("best.tmp", "w").write("staged")
        os.replace("best.tmp", "best.pt")
        shutil.copy("best.pt", "runs/1/copy.pt")
        os.rename("runs/1/last.pt", "runs/2/moved.pt")
        open("runs/2/last.pt", "w").close()
    """
    python_in_sandbox(work, script, allow_write=(str(work / "best.pt"), str(work / "runs/1")))
    files = {str(each.relative_to(work)): each.read_text() for each in work.rglob("*.*") if not each.is_symlink()}
    assert files == {"best.pt": "staged", "runs/1/copy.pt": "staged", "runs/2/last.pt": "old runs/2/last.pt"}


def test_a_write_that_cannot_be_redirected_is_refused_with_the_flag_that_permits_it(work: Path) -> None:
    os.mkfifo(pipe := work / "to logger")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    command = ["sh", "-c", "echo loss > 'to logger'"]
    refused = rerun(work, command)[0]
    assert refused.status and f"--allow-write '{pipe}'" in refused.sandbox_fault and not os.read(reader, 9)
    assert rerun(work, command, allow_write=(str(pipe),))[0].status == 0
    assert os.read(reader, 9) == b"loss\n"


def test_other_processes_are_not_signalled_and_none_of_the_program_is_left(work: Path) -> None:
    with subprocess.Popen(["sleep", "100"]) as bystander:
        _, said = rerun(work, ["sh", "-c", f"kill {bystander.pid}; setsid sleep 100 & echo $!; trap 'kill 0' EXIT"])
        is_alive = bystander.poll() is None
        bystander.kill()
    status = Path("/proc", said.strip(), "status")
    assert is_alive and (not status.exists() or "zombie" in status.read_text())


@pytest.mark.parametrize("no_sandbox", [False, True])
@pytest.mark.parametrize("start", ["{python} train.py", "cd /; PYTHONPATH=. {python} {work}/train.py", "./train.py"])
def test_edited_files_are_run_in_place_of_the_real_ones_and_their_bytecode(work: Path, start: str, no_sandbox) -> None:
    module = write(work / "layers.py", "def width():\n    return 1\n")
    script = write(work / "train.py", f"#!{sys.executable}\nprint('real')")
    script.chmod(0o755)
    assert python(work, "-m", "compileall", "--invalidation-mode=unchecked-hash", "layers.py").returncode == 0
    before = fingerprint(work)
    edited = "import inspect, layers; print(layers.width(), inspect.getsource(layers.width).split()[-1], __file__)"
    overlay = {
        str(module): Content(b"def width():\n    return 2\n"),
        str(script): Content(f"#!{sys.executable}\n{edited}".encode(), stat.S_IFREG | 0o755),
    }
    command = ["sh", "-c", start.format(python=sys.executable, work=work)]
    done, said = rerun(work, command, overlay, no_sandbox=no_sandbox, allow_write=(str(work),))
    assert (said.split()[:2], os.path.normpath(said.split()[2])) == (["2", "2"], str(script)), done.said
    assert done.opened >= overlay.keys() and fingerprint(work) == before


def test_the_users_own_sitecustomize_still_runs(work: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    write(tmp_path / "site" / "sitecustomize.py", "GREETING = 'the user has one too'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert python_in_sandbox(work, "import sitecustomize; print(sitecustomize.GREETING)") == "the user has one too\n"


OVERWRITES = ["record", "-o", "../a.rec", "--", "sh", "-c", "echo new > best.pt; echo ran"]


def test_it_needs_neither_landlock_nor_namespaces(work: Path) -> None:
    done = without_system_calls(
        work, ["landlock_create_ruleset", "unshare", "process_vm_readv"], errno.EPERM, OVERWRITES
    )
    assert done.stdout == "ran\n" and (work / "best.pt").read_text() == "old best.pt"


def test_where_there_can_be_no_sandbox_nothing_is_run_unless_the_user_says_so(work: Path) -> None:
    done = without_system_calls(work, ["ptrace"], errno.EPERM, OVERWRITES)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "--no-sandbox" in done.stderr and (work / "best.pt").read_text() == "old best.pt"
    without_system_calls(work, ["ptrace"], errno.EPERM, ["record", "--no-sandbox", *OVERWRITES[1:]])
    assert (work / "best.pt").read_text() == "new\n"
