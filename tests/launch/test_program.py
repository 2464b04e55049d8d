"""`gradblame run` can't be told from `python`. Most of these programs need no torch, and so start quickly."""

import py_compile
import zipapp

import pytest
from support import gradblame, python, write

IDENTITY = """
    import atexit, sys, threading
    print(sys.argv, sys.orig_argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
    print(list(globals()), type(__loader__), type(__builtins__), sys.modules["__main__"].__dict__ is globals())
    print(sys.exc_info(), threading.active_count(), "torch" in sys.modules)
    def f(x: int): ...
    print(f.__annotations__)
    atexit.register(lambda: print(sys.modules["__main__"].f is f))
"""

PROGRAMS = {
    "stdin": "print(input())",
    "exit with a number": "raise SystemExit(3)",
    "exit with a negative number": "raise SystemExit(-2)",
    "exit with a message": "raise SystemExit('no data')",
    "chained exception": "try: {}[1]\nexcept KeyError as error: raise ValueError('bad') from error",
    "syntax error": "print('never')\nx = (",
    "failed import": "import no_such_module",
    "ctrl-c": "import atexit, signal\natexit.register(print, 'bye')\nsignal.raise_signal(signal.SIGINT)",
    "own excepthook": "import sys\nsys.excepthook = lambda *info: print(info[2].tb_frame.f_code.co_name)\n1 / 0",
    "broken excepthook": "import sys\nsys.excepthook = lambda *info: [][0]\n1 / 0",
    "exiting excepthook": "import sys\nsys.excepthook = lambda *info: sys.exit(7)\n1 / 0",
    "warning": "import warnings\nwarnings.warn('old', DeprecationWarning)",
    "finalizer": "class A:\n    def __del__(self): print('gone')\na = A()",
    "idle thread pool": "import concurrent.futures as f\np = f.ThreadPoolExecutor()\nprint(p.submit(int).result())",
    "click of its own": """
        import click
        print(click.get_current_context(silent=True))
        click.command()(lambda: print(click.get_current_context().command_path))()
    """,
    "processes": """
        import multiprocessing
        class Job:
            def __call__(self): return __name__
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.apply(Job()))
    """,
    "looking for torch": "import importlib.util as u, sys\nprint(u.find_spec('torch').origin, 'torch' in sys.modules)",
}


def assert_same(folder, *program):
    plain, ours = python(folder, *program, input="typed\n"), gradblame(folder, "run", *program, input="typed\n")
    not_ours = [line for line in ours.stderr.splitlines() if not line.startswith("gradblame: no ")]
    assert (ours.returncode, ours.stdout, not_ours) == (plain.returncode, plain.stdout, plain.stderr.splitlines())
    return ours


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_script_behaves_as_under_python(tmp_path, name):
    write(tmp_path / "script.py", PROGRAMS[name])
    assert_same(tmp_path, "script.py")


@pytest.mark.parametrize(
    "start", ["./my app/main.py", "link.py", "my app", "app.pyz", "main.pyc", "-m|pack.main", "-m|pack"]
)
def test_every_way_to_name_a_program_sets_it_up_as_python_does(tmp_path, start):
    for name in ("my app/main.py", "my app/__main__.py", "pack/main.py", "pack/__main__.py"):
        write(tmp_path / name, IDENTITY)
    (tmp_path / "link.py").symlink_to("my app/main.py")
    zipapp.create_archive(tmp_path / "my app", tmp_path / "app.pyz")
    py_compile.compile(tmp_path / "link.py", tmp_path / "main.pyc")
    assert assert_same(tmp_path, *start.split("|"), "--strict", "-m", "--", "--help", "a b").returncode == 0


def test_a_failing_module_has_pythons_traceback(tmp_path):
    write(tmp_path / "failing.py", "1 / 0")
    assert assert_same(tmp_path, "-m", "failing").returncode == 1


@pytest.mark.parametrize(
    "source", [b"\xef\xbb\xbfprint('\xc3\xa9')\r\n1 / 0\r\n", b"# coding: latin-1\nif 1:\n\tprint('\xe9')\n\t1 / 0"]
)
def test_sources_as_people_save_them(tmp_path, source):
    (tmp_path / "script.py").write_bytes(source)
    assert assert_same(tmp_path, "script.py").stdout == "é\n"


def test_an_error_in_importing_torch_shows_none_of_our_frames(tmp_path):
    write(tmp_path / "torch.py", "raise OSError('libcudart is missing')")
    write(tmp_path / "script.py", "import torch")
    assert "libcudart" in assert_same(tmp_path, "script.py").stderr


def test_the_programs_modules_win_over_ours_of_the_same_name(tmp_path):
    names = ["click", "rich", "jinja2", "shlex", "json", "html", "settings"]
    for name in names:
        write(tmp_path / f"{name}.py", "print('my own', __name__)")
    write(tmp_path / "script.py", f"import {', '.join(names)}")
    assert assert_same(tmp_path, "script.py").stdout.count("my own") == len(names)
    done = gradblame(tmp_path, "run", "--json", "r.json", "--html", "r.html", "script.py")
    assert done.returncode == 0 and "<html" in (tmp_path / "r.html").read_text()


def test_torch_is_imported_when_the_script_says_so_and_its_workers_run(tmp_path):
    write(
        tmp_path / "script.py",
        """
        import os
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "2"
        import torch

        class Squares(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, index): return float(index**2)

        if __name__ == "__main__":
            print(torch.get_num_threads(), type(torch.__loader__), type(torch.__spec__.loader))
            weight = torch.ones((), requires_grad=True)
            for method in ("fork", "spawn"):
                for batch in torch.utils.data.DataLoader(Squares(), num_workers=1, multiprocessing_context=method):
                    print(torch.autograd.grad((weight * batch).sum(), weight))
        """,
    )
    assert "4 backward passes" in assert_same(tmp_path, "script.py").stderr
