"""The process that runs one side for the command line. Requests and answers are pickles on its
standard streams, which only its parent holds; activations travel through the store instead."""

import gc
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, BinaryIO

from paritylab.errors import ParityError
from paritylab.sides.tenant import Tenant


def _listen(requests: BinaryIO, pending: queue.SimpleQueue[Any], folder: Path) -> None:
    try:
        while True:
            pending.put(pickle.load(requests))
    except EOFError:  # the parent is gone, and may have had no time to clean up
        shutil.rmtree(folder, ignore_errors=True)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def serve(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a model prints goes to the log
    gc.disable()  # collecting during a framework's import costs a third of its time
    spec = pickle.load(requests)
    pending: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, pending, folder), daemon=True).start()
    spec.preload()
    tenant = Tenant(spec, folder)
    while True:
        task = pending.get()
        try:
            answer = pickle.dumps((task(tenant), None))
        except ParityError as error:
            answer = pickle.dumps((None, error))
        except Exception:
            answer = pickle.dumps((None, RuntimeError(traceback.format_exc())))
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        sys.stdout.flush()
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
