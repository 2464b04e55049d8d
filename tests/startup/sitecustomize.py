"""Loaded by each Python that a test starts, so that plain PyTorch ends cleanly on a busy machine.

Gloo's threads can outlive `destroy_process_group()`. They need the GIL to free a finished collective, and one that asks
for it while Python is shutting down aborts the process (pytorch/pytorch#190489).
"""

import atexit
import contextlib
import os
import sys
import time


def gloo_is_running():
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/stat") as status:
            if "(pt_gloo_runloop) R" in status.read():
                return True
    return False


@atexit.register  # the first to register, so the last to run
def let_gloo_finish():
    if "torch.distributed" not in sys.modules or not os.path.isdir("/proc/self/task"):
        return
    for _ in range(1000):
        time.sleep(0.01)  # a thread that waits for the GIL doesn't count as running
        if not gloo_is_running():
            return
