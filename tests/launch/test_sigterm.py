import signal
import subprocess
import sys

import pytest
from support import TIME_LIMIT_S, gradblame, python, write

ARMED = """
import os, signal, threading
from gradblame.launch.sigterm import arm
once = threading.Lock()
arm(lambda: once.acquire() and print("last act", flush=True))
"""


def armed(folder, *lines):
    return str(write(folder / "script.py", ARMED + "".join(f"{line}\n" for line in lines)))


@pytest.mark.parametrize("number", [int(signal.SIGTERM), int(signal.SIGHUP)])
def test_the_program_sees_the_default_and_dies_on_the_spot(tmp_path, number):
    look = f"print(signal.getsignal({number}) is signal.SIG_DFL, threading.active_count())"
    done = python(tmp_path, armed(tmp_path, look, f"signal.raise_signal({number})", "print('went on', flush=True)"))
    assert (done.returncode, done.stdout, done.stderr) == (-number, "True 1\nlast act\n", "")


def test_under_nohup_a_hangup_is_ignored_and_sigterm_still_gets_its_last_act(tmp_path):
    script = armed(tmp_path, "signal.raise_signal(1)", "print('went on', flush=True)", "signal.raise_signal(15)")
    done = python(tmp_path, script, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "went on\nlast act\n")


def test_a_main_thread_that_is_stuck_outside_python_still_dies(tmp_path):
    # Locking a mutex twice blocks for ever, through signals, as a collective with a silent peer does.
    lines = ["import ctypes", "c, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(99)"]
    lines += ["threading.Timer(0.5, print, ['stuck'], {'flush': True}).start()"]
    lines += ["c.pthread_mutex_lock(mutex)"] * 2
    with subprocess.Popen([sys.executable, armed(tmp_path, *lines)], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "stuck\n"
            process.terminate()
            assert process.wait(TIME_LIMIT_S) == -signal.SIGTERM
            assert process.stdout.read() == "last act\n"
        finally:
            process.kill()


@pytest.mark.parametrize("handler", ["lambda *_: None", "signal.SIG_IGN"])
def test_the_programs_own_handler_replaces_ours_also_in_a_forked_child(tmp_path, handler):
    lines = [f"signal.signal(15, {handler})", "child = os.fork()", "signal.raise_signal(15)"]
    done = python(tmp_path, armed(tmp_path, *lines, "print(os.wait()[1] if child else 'went on')"))
    assert (done.returncode, done.stdout) == (0, "went on\n0\n")


def test_a_last_act_that_is_busy_is_called_again_from_another_thread(tmp_path):
    source = """
    import signal, threading, time
    from gradblame.launch.sigterm import Busy, arm
    main = threading.get_ident()
    def last_act():
        if threading.get_ident() == main:
            raise Busy
        print("last act", flush=True)
    arm(last_act)
    signal.raise_signal(15)
    print("went on", flush=True)
    time.sleep(60)
    """
    done = python(tmp_path, str(write(tmp_path / "script.py", source)))
    assert (done.returncode, sorted(done.stdout.splitlines())) == (-signal.SIGTERM, ["last act", "went on"])


def test_a_terminated_child_dies_alone(tmp_path):
    lines = ["for _ in range(20):", "    child = os.fork() or signal.pause()", "    os.kill(child, 15)"]
    lines += ["    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)", "threading.Event().wait(1)"]
    done = python(tmp_path, armed(tmp_path, *lines))
    assert (done.returncode, done.stdout) == (0, "-15\n" * 20)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_run_that_a_signal_ends_prints_its_table_and_its_summary(tmp_path, name):
    source = f"""
        import signal, torch
        net = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for x in torch.randn(50, 8, 4):
            optimizer.zero_grad()
            net(x).square().mean().backward()
            optimizer.step()
        signal.raise_signal(signal.{name})
    """
    write(tmp_path / "train.py", source)
    done = gradblame(tmp_path, "run", "--table", "train.py")
    assert done.returncode == -getattr(signal, name)
    assert "\n  net " in done.stderr and "in 50 steps (50 backward passes). The loss went from" in done.stderr
