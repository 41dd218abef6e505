"""A side as the process that runs it holds it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from paritylab.sides.base import Side
from paritylab.sides.specs import Spec


class LoadedSide:
    def __init__(self, spec: Spec, folder: Path, is_local: bool = False) -> None:
        self.spec, self.folder, self._is_local = spec, folder, is_local
        self._undo = ExitStack()
        self._guest: LoadedSide | None = None

    @cached_property
    def side(self) -> Side:
        side = self.spec.load(self.folder)
        side.lends_weights = self._is_local
        return side

    def run(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return job(self.side, *args, **kwargs)

    def for_guest(self, spec: Spec, task: Callable[["LoadedSide"], Any]) -> Any:
        """Do a task on the second side that shares this process."""
        self._guest = self._guest or LoadedSide(spec, self.folder)
        return task(self._guest)

    def swap(self, change: Callable[..., Side], /, *args: Any, **kwargs: Any) -> None:
        self.side = self.run(change, *args, **kwargs)

    def defer(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._undo.callback(job, self.side, *args, **kwargs)

    def unload(self) -> None:
        self._undo.close()
        vars(self).pop("side", None)

    def reload(self, folder: Path) -> None:
        self._undo.pop_all()  # the model is about to be built anew
        self.unload()
        self.folder = folder
