"""What every side offers, whatever its framework."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.core.arrays import (
    SAMPLE_SIZE,
    Array,
    Resident,
    Shape,
    Tensor,
    compact,
    leaves,
    map_leaves,
    sample,
)
from paritylab.core.errors import ParityError, RunError
from paritylab.core.store import Store
from paritylab.graph import Trace, Value
from paritylab.sides.failures import users_traceback
from paritylab.sides.layouts import declare_layouts
from paritylab.tape import OUTPUT, Tape, Tensors, Visit, current_tape


@dataclass(frozen=True)
class Feed:
    """The arguments of one call of a model. Tensors are NumPy arrays, at any depth."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> dict[str, Array]:
        found = leaves(self.args) | leaves(self.kwargs)
        return {path: leaf for path, leaf in found.items() if isinstance(leaf, np.ndarray)}

    def map(self, change: Callable[[str, Array], Any]) -> "Feed":
        """Change each array. It is named by its keyword, or by its position: "0", "1"."""

        def each(path: str, leaf: Any) -> Any:
            return change(path, leaf) if isinstance(leaf, np.ndarray) else leaf

        return Feed(map_leaves(each, self.args), map_leaves(each, self.kwargs))


@dataclass(frozen=True)
class InputSpec:
    """What a side declares about one input. Anything may be unknown."""

    name: str = ""
    shape: tuple[int | None, ...] | None = None
    dtype: str = "float32"
    layout: str | None = None  # the likeliest, such as "NCHW"
    vocabulary: int | None = None  # for token ids
    usual: Shape | None = None  # the shape to seed when `shape` leaves sizes open


@dataclass(frozen=True)
class Profile:
    """What the engine needs to know about a side before it runs."""

    framework: str
    inputs: tuple[InputSpec, ...] = ()
    live: bool = True  # it can run again, with substituted values
    sees_every_op: bool = False  # no code between its layers escapes the tape
    feed: Feed | None = None  # the input that a recording was made on
    optional: tuple[str, ...] = ()  # the names of the inputs that have defaults
    device: str = "cpu"
    replayable: float = 0.0  # of a recording: the share of its calls that the reference ops can run
    runs_optimised: bool = False  # it is compiled or has a fast path, which recording prevents
    # What acts only past so many positions, such as {"the sliding window": 4096}.
    ranges: Mapping[str, int] = field(default_factory=dict)


class Stop(BaseException):
    """Raised by a visit that has seen enough. Frameworks rewrap an ordinary Exception."""


class Side(ABC):
    tensors = Tensors()
    resident = False
    lends_weights = False  # the engine runs in its process, and will not write to them

    @abstractmethod
    def profile(self) -> Profile: ...

    @abstractmethod
    def run(self, feed: Feed, tape: Tape) -> None:
        """Run the model once, telling `tape` everything, and leave it exactly as it was."""

    def prepare(self, text: Sequence[str], file: Path | None) -> Feed | None:
        """What the model's own tokenizer or processor makes of text, an image or a sound."""
        return None

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        """Run the model as its user does: with no hooks, compiled, and on its fast paths.

        Only `tape.outputs` has to be called. The model is left as it was, as by `run`.
        """
        self.run(feed, tape)

    def miscompiled_part(self, feed: Feed, differs: Callable[[Array, Array], bool]) -> str | None:
        """The smallest module whose result `differs` when it alone is compiled, if there is one."""
        return None

    def make_writable(self) -> None:
        """Called before its weights are written or trained, since they may still lie in a file."""
        self.lends_weights = False

    def move_to(self, device: str) -> None:
        if device != "cpu":
            raise ParityError(
                f"This side cannot be moved to '{device}'. Place the model in its own code."
            )

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__}

    def record(self, feed: Feed, folder: Path, whole: bool | Container[str] = True) -> Trace:
        """Run once and store the result in `folder`. Values not kept `whole` are sampled.

        If the side is `resident`, large values stay on their device while it has room.
        """
        values: dict[str, Value] = {}
        kept = ("input", OUTPUT)
        with Store(folder) as store:

            def visit(key: str, array: Array) -> None:
                wanted = whole if isinstance(whole, bool) else key in whole
                if wanted or array.size <= 2 * SAMPLE_SIZE or key.partition("#")[0] in kept:
                    stays = (
                        isinstance(array, Resident)
                        and array.size > 2 * SAMPLE_SIZE
                        and array.kept()
                    )
                    data, part = stays or store.put(array, self.tensors.immutable), None
                else:
                    data, part = None, store.put(sample(array))
                values[key] = Value(array.shape, array.dtype.name, data, part)

            tape = Tape(self.tensors, visit, partial(self.keep, store), self.resident)
            self._run(feed, tape)
        framework = self.profile().framework
        trace = tape.trace(framework, values, self.versions())
        return declare_layouts(trace)

    def keep(self, store: Store, weight: Array) -> Tensor:
        in_place = self.refer_to(weight)
        return (
            store.put_as_laid_out(weight, self.tensors.immutable) if in_place is None else in_place
        )

    def refer_to(self, weight: Array) -> Tensor | None:
        """The weight where it already lies, if it will stay there and the engine can reach it."""
        return None

    def rerun(self, feed: Feed, visit: Visit) -> None:
        """Run again, showing each value to `visit` under the key that `record` gave it."""
        self._run(feed, Tape(self.tensors, visit))

    def rerun_on_device(self, feed: Feed, visit: Visit) -> None:
        """As `rerun`, for a visit that also takes `Resident` tensors."""
        self._run(feed, Tape(self.tensors, visit, resident=True))

    def unobserved_outputs(self, feed: Feed) -> dict[str, Array]:
        """What `run_unobserved` gives, by the keys that the outputs have in a trace."""
        outputs: dict[str, Array] = {}

        def visit(key: str, array: Array) -> None:
            if key.startswith(OUTPUT):
                outputs[key] = np.array(array)

        self._run(feed, Tape(self.tensors, visit), self.run_unobserved)
        return outputs

    def stay_on_device(self) -> None:
        self.resident = True

    def _runs_unobserved(self, feed: Feed) -> bool:
        if type(self).run_unobserved is Side.run_unobserved:
            return False  # a second run like the first would tell nothing
        try:
            self.unobserved_outputs(feed)
        except ParityError:
            return False
        return True

    def _run(self, feed: Feed, tape: Tape, run: Callable[[Feed, Tape], None] | None = None) -> None:
        token = current_tape.set(tape)
        try:
            (run or self.run)(feed, tape)
        except Stop:
            pass
        except Exception as error:
            given = ", ".join(compact(x.dtype.name, x.shape) for x in feed.arrays.values())
            where = f" in layer '{tape.path}'" if tape.path else ""
            if tape.describes and self._runs_unobserved(feed):
                raise ParityError(
                    f"paritylab failed to record it{where}, though the model itself runs:\n"
                    f"{''.join(traceback.format_exception(error, limit=-3))}"
                    "This is a failure of paritylab's own. Please report it with this message."
                ) from error
            raise RunError(
                f"failed{where} on input {given}:\n{users_traceback(error)}\n"
                "Fix the model, or give it the input that it expects (--input, --shape, --input-b)."
            ) from error
        finally:
            current_tape.reset(token)


@dataclass(frozen=True)
class Setup:
    """What a side may need besides its SIDE string."""

    model: str | None = None  # the built-in model's name
    weights: str | None = None
    classes: int | None = None  # 0 leaves out the final layer
    seed: int = 0
    injections: tuple[str, ...] = ()
    device: str | None = None
    timeout: float | None = None
    bare: bool = False  # a built-in model's worker will load none of the user's code
