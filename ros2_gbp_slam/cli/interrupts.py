"""Ctrl-C and SIGTERM unwind the command, so that it cleans up after itself, wherever they land."""

import signal
import sys
import threading
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Once either signal has come, leave the block by KeyboardInterrupt and nothing else."""
    signalled = False

    def stop(*_: object) -> NoReturn:
        nonlocal signalled
        signalled = True
        raise KeyboardInterrupt

    def stop_again(lost: Any) -> None:
        # LLVM calls back into Python while it compiles, and an exception cannot leave a callback.
        if lost.exc_type is not KeyboardInterrupt:
            report_lost(lost)
            return
        retry = threading.Timer(0.1, interrupt_main, [signal.SIGTERM])
        retries.append(retry)
        retry.start()

    retries: list[threading.Timer] = []
    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    report_lost, sys.unraisablehook = sys.unraisablehook, stop_again
    try:
        yield
    finally:
        for retry in retries:
            retry.cancel()
        sys.unraisablehook = report_lost
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if signalled:
            raise KeyboardInterrupt
