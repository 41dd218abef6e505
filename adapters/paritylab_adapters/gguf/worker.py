"""The process that holds llama.cpp, which aborts where other libraries would raise.

A request is the name of one of `Model`'s methods and its arguments, pickled on standard input.
"""

import ctypes
import os
import pickle
import queue
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab_adapters.gguf import library as llama
from paritylab_adapters.gguf.nodes import DTYPES, Node

_INPUT_FLAG = 1
_ABANDON, _TO_END = -1, -2
Observer = Callable[[int, bool], bool]
"""Gets a tensor's address before it is computed, and again afterwards if it answered True."""


class Model:
    def open(self, library: Path, path: Path) -> int:
        """Load the file, and give the size of its vocabulary."""
        self.lib = lib = llama.open_library(library)
        self._no_devices = (ctypes.c_void_p * 1)()
        parameters = llama.model_parameters(lib.llama_model_default_params(), self._no_devices)
        self._model = lib.llama_model_load_from_file(os.fsencode(path), parameters)
        if not self._model:
            raise ParityError(f"llama.cpp cannot load {path}. It may be truncated or damaged.")
        self._vocabulary = lib.llama_model_get_vocab(self._model)
        self._rows: list[_Evaluation] = []
        return int(lib.llama_vocab_n_tokens(self._vocabulary))

    def tokenize(self, text: str) -> list[int] | None:
        """With the special tokens that the file asks for. None if it has no tokenizer."""
        if not self.lib.llama_vocab_type(self._vocabulary):
            return None
        data = text.encode()
        count = -self.lib.llama_tokenize(self._vocabulary, data, len(data), None, 0, True, True)
        ids = (ctypes.c_int32 * count)()
        self.lib.llama_tokenize(self._vocabulary, data, len(data), ids, count, True, True)
        return list(ids)

    def graph(self, tokens: Array, past: int, state: bytes) -> list[Node]:
        """The tensors that llama.cpp evaluates for one row of tokens, each after its sources."""
        nodes: dict[int, Node] = {}
        order: list[int] = []

        def node_at(address: int) -> Node:
            if address not in nodes:
                tensor = llama.Tensor.from_address(address)
                nodes[address] = Node(
                    tensor.name.decode(errors="replace"),
                    self.lib.ggml_op_desc(address).decode(),
                    self.lib.ggml_type_name(tensor.type).decode(),
                    tuple(tensor.ne[::-1]),
                    tuple(tensor.nb[::-1]),
                    tensor.view_offs,
                    bytes(tensor.op_params),
                    tuple(map(node_at, filter(None, tensor.src))),
                    given=self.view(address).copy() if tensor.flags & _INPUT_FLAG else None,
                )
            return nodes[address]

        def note(address: int, _: bool) -> bool:
            node_at(address).index = len(order)
            order.append(address)
            return False

        self.decode(tokens, past, state, note)
        return list(nodes.values())

    def start(self, tokens: Array, past: int, states: list[bytes]) -> None:
        """Each row is evaluated on its own, and they advance together."""
        self._rows = [_Evaluation(self, row, past, state) for row, state in zip(tokens, states)]

    def value(self, index: int, source: int | None = None) -> Array:
        """Evaluate as far as this node, and give its values or those of one of its sources."""
        addresses = [row.advance(index) for row in self._rows]
        if source is not None:
            addresses = [llama.Tensor.from_address(address).src[source] for address in addresses]
        self._current = list(map(self.view, addresses))
        return np.stack(self._current)

    def replace(self, values: Array) -> None:
        """Overwrite the node that `value` last gave, or as much of each axis as `values` has."""
        for memory, row in zip(self._current, values):
            memory[tuple(map(slice, row.shape))] = row

    def finish(self, whole: bool) -> list[bytes]:
        """Each row's cache afterwards. Unless `whole`, the other nodes are not evaluated."""
        rows, self._rows = self._rows, []
        return [row.finish(_TO_END if whole else _ABANDON) for row in rows]

    def view(self, address: int) -> Array:
        tensor = llama.Tensor.from_address(address)
        dtype = DTYPES[self.lib.ggml_type_name(tensor.type).decode()]
        if not tensor.data or 0 in tensor.ne:
            return np.zeros(tensor.ne[::-1], dtype)
        memory = (ctypes.c_char * self.lib.ggml_nbytes(address)).from_address(tensor.data)
        return np.ndarray(tensor.ne[::-1], dtype, memory, strides=tensor.nb[::-1])

    def decode(self, tokens: Array, past: int, state: bytes, observe: Observer) -> bytes:
        """Run a new context from a saved cache of `past` positions, and give its cache."""
        lib, ids, wanted = self.lib, tokens.astype(np.int32), np.ones(len(tokens), np.int8)
        with self._context(past + len(ids), observe) as context:
            if state and not lib.llama_state_seq_set_data(context, state, len(state), 0):
                raise ParityError("llama.cpp cannot restore its cache.")
            batch = lib.llama_batch_get_one(ids.ctypes.data, len(ids))
            batch.logits = wanted.ctypes.data  # or the last block computes the last position only
            if status := lib.llama_decode(context, batch):
                raise ParityError(f"llama_decode failed with status {status}.")
            saved = ctypes.create_string_buffer(lib.llama_state_seq_get_size(context, 0))
            lib.llama_state_seq_get_data(context, saved, len(saved), 0)
            return saved.raw

    @contextmanager
    def _context(self, positions: int, observe: Observer) -> Iterator[int]:
        failures: list[Exception] = []

        def guarded(address: int, asking: bool, _: object) -> bool:
            try:
                return observe(address, asking)
            except Exception as error:  # ctypes would print it and go on
                failures.append(error)
                return False

        callback = llama.Callback(guarded)
        defaults = self.lib.llama_context_default_params()
        parameters = llama.context_parameters(defaults, positions, callback)
        if not (context := self.lib.llama_init_from_model(self._model, parameters)):
            raise ParityError(f"llama.cpp cannot make a context of {positions} positions.")
        try:
            self.lib.llama_set_n_threads(context, _threads(), _threads())
            yield context
        finally:
            self.lib.llama_free(context)
        if failures:
            raise failures[0]


class _Evaluation:
    """One row's decode, on a thread that waits inside the callback at each node asked for."""

    def __init__(self, model: Model, tokens: Array, past: int, state: bytes) -> None:
        self._targets: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._reached: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._index, self._state = -1, b""
        self._address: int | None = None
        self._failure: Exception | None = None
        self._thread = threading.Thread(
            target=self._run, args=(model, tokens, past, state), daemon=True
        )
        self._thread.start()

    def advance(self, index: int) -> int:
        if index != self._index:
            self._targets.put(index)
            self._address = self._reached.get()
        if self._address is None:
            raise self._failure or RuntimeError(f"The graph ended before its node {index}.")
        return self._address

    def finish(self, target: int) -> bytes:
        self._targets.put(target)
        self._thread.join()
        if self._failure and target == _TO_END:
            raise self._failure
        return self._state

    def _run(self, model: Model, tokens: Array, past: int, state: bytes) -> None:
        self._target = self._targets.get()
        try:
            self._state = model.decode(tokens, past, state, self._observe)
        except Exception as error:
            self._failure = error
        self._reached.put(None)

    def _observe(self, address: int, asking: bool) -> bool:
        if asking:
            self._index += 1
            return self._target in (self._index, _ABANDON)
        if self._target != _ABANDON:
            self._reached.put(address)
            self._target = self._targets.get()
        return self._target != _ABANDON


def _threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(asked), 1) if asked.isdecimal() else min(os.cpu_count() or 1, 4)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    model = Model()
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        answer: tuple[object, Exception | None]
        try:
            answer = getattr(model, method)(*arguments), None
        except Exception as error:
            answer = None, error
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    serve()
    os._exit(0)  # threads may still be waiting inside llama.cpp
