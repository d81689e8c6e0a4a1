"""Starts the same run again and again, and kills run K with SIGKILL at its Kth change to a file."""

import itertools
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from tensor_comprehensions._gram.command import main


def die_at_change(last: int) -> None:
    changes = itertools.count()

    def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            if next(changes) == last:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments)

        return call

    for name in ("pwrite", "ftruncate", "posix_fallocate", "fsync", "fdatasync", "rename"):
        setattr(os, name, guarded(getattr(os, name)))


for run in itertools.count():
    if os.fork() == 0:
        die_at_change(run)
        os._exit(main([*sys.argv[1:], "--out", f"{run}.npy"]))
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status != -signal.SIGKILL:
        print(run)
        sys.exit(status)
