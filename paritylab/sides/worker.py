"""The process that runs one side for the command line. Requests and answers are pickles on its
standard streams, which only its parent holds; activations travel through the store instead."""

import faulthandler
import gc
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from paritylab.core.errors import ParityError, RunError
from paritylab.sides.failures import users_traceback
from paritylab.sides.loaded import LoadedSide


def _listen(requests: BinaryIO, pending: queue.SimpleQueue[Any], folder: Path) -> None:
    try:
        while True:
            pending.put(pickle.load(requests))
    except (EOFError, pickle.UnpicklingError):  # the parent is gone, with no time to clean up
        shutil.rmtree(folder, ignore_errors=True)
        if sys.platform != "win32":  # the group also holds whatever the model has started
            os.killpg(os.getpid(), signal.SIGKILL)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _private_streams() -> tuple[BinaryIO, BinaryIO]:
    """Take the pipes out of the model's reach: it reads nothing, and prints to the log."""
    pipes, nothing = (os.dup(0), os.dup(1)), os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    if sys.platform != "win32":  # a forked child that kept them open would hide a crash
        os.register_at_fork(after_in_child=lambda: [os.dup2(nothing, pipe) for pipe in pipes])
    return os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb")


def _answer(task: Callable[[LoadedSide], Any], loaded: LoadedSide) -> bytes:
    failure: Exception
    try:
        return pickle.dumps((task(loaded), None))
    except ParityError as error:
        failure = error
    except SystemExit as error:
        failure = RunError(f"exited while it ran:\n{users_traceback(error)}")
    except MemoryError:
        failure = RunError("ran out of memory. Try a smaller input.")
    except Exception:
        failure = RuntimeError(traceback.format_exc())
    return pickle.dumps((None, failure))


def serve(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    faulthandler.enable(all_threads=False)
    requests, answers = _private_streams()
    gc.disable()  # collecting during a framework's import costs a third of its time
    pending: queue.SimpleQueue[Any] = queue.SimpleQueue()
    with suppress(EOFError):  # the listener meets the same end, and cleans up
        pending.put(pickle.load(requests))
    threading.Thread(target=_listen, args=(requests, pending, folder), daemon=True).start()
    loaded = LoadedSide(pending.get(), folder)
    loaded.spec.preload()
    while True:
        answer = _answer(pending.get(), loaded)
        with suppress(BrokenPipeError):
            answers.write(answer)
            answers.flush()
        if not gc.isenabled() and "side" in vars(loaded):
            gc.freeze()
            gc.enable()


if __name__ == "__main__":
    try:
        serve(Path(sys.argv.pop()))  # a model's file may parse the arguments that remain
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # an ordinary exit would wait for the listener's stream
