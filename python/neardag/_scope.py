"""A scope's less frequent calls. Those that are made for each task are in `_core.Scope`."""

import contextlib
import copy
import operator
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from neardag import _core, _reduction
from neardag._arrays import Arrays, Shape

open_scopes: "weakref.WeakSet[Scope]" = weakref.WeakSet()


class Scope(_core.Scope):
    """One graph of tasks; see `Runtime.scope`. Workers run its tasks while the program goes on."""

    def __init__(self, runtime: _core.Runtime, shared: bool, is_traced: bool) -> None:
        self._process = os.getpid()
        open_scopes.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exception is None:
            self.close()
            return
        if isinstance(exception, KeyboardInterrupt):
            self._interrupt()
        else:
            self._cancel_because(f"the program raised {exception!r}")
        try:
            self.close()
        except _core.Cancelled:
            pass
        except Exception as failure:
            if isinstance(exception, _core.Cancelled):
                raise failure from None
            if failure is not exception and str(failure) != str(exception):
                exception.add_note(f"the scope had failed too: {failure!r}")

    def __del__(self) -> None:
        # Python shows the failure of a scope that was never closed, as it does any exception from here.
        if not sys.is_finalizing() and _core.worker() is None and self._process == os.getpid():
            with contextlib.suppress(_core.Cancelled):
                self.close()

    def close(self) -> None:
        """Waits for every task, ends the scope, and raises the first exception of its tasks."""
        try:
            self._finish()
        finally:
            if self.is_cancelled:
                open_scopes.discard(self)

    def reduction(
        self,
        target: object,
        merge: Callable[[Any, Any], object] = np.add,
        identity: object = None,
        *,
        lanes: int | None = None,
    ) -> _core.Access:
        """Gives an argument for tasks that add to `target` at the same time, each in a private copy.

        The copies are merged when the target is next used. `merge` is a ufunc, or a function that adds
        its second argument to its first. An array's copies are filled with `identity`; another object's
        are made by calling it, or else the object's type. With `lanes`, tasks add to so many copies in
        turn, and the result is the same on any number of workers.
        """
        return self._reduction(target, *_reduction.functions_for(target, merge, identity), lanes)

    def grid(self, members: Sequence[Any]) -> _core.Grid:
        """Lays data over the points of a launch. Lists or tuples within the list give up to three dimensions."""
        level = list(members)
        shape = [len(level)]
        while level and all(type(row) in (list, tuple) for row in level):
            if len({len(row) for row in level}) > 1:
                raise ValueError("the rows of a grid must be equally long")
            shape.append(len(level[0]))
            level = [member for row in level for member in row]
        return self._grid(shape, level)

    def record(self) -> "Recording":
        """Gives a context in which tasks and launches are recorded for `replay`, and not run."""
        return Recording(self)

    def replay(self, recording: "Recording", times: int = 1) -> None:
        """Submits more iterations of a recording. They overlap as far as their data allow."""
        if recording._tasks is None:
            raise ValueError("a recording can be replayed only once its `with` has ended")
        if operator.index(times) < 0:
            raise ValueError(f"a recording cannot be replayed {times} times")
        self._replay(recording._tasks, times)

    def arrays(
        self,
        name: str,
        *,
        owner: Callable[[Any], int],
        shape: Shape | Callable[[Any], Shape],
        dtype: DTypeLike = float,
    ) -> Arrays:
        """Makes a collection of shared arrays. Every rank must make the same ones, in the same order."""
        return Arrays(self, name, owner, shape, dtype)

    def fetch(self, data: object) -> _core.Future[Any]:
        """Gives a future for a copy of `data` as the tasks so far leave it.

        For a shared array every rank must call this, and each gets a copy.
        """
        if not isinstance(data, _core.SharedArray):
            return self.submit(copy.deepcopy, _core.read(data), name="fetch")
        # In Python 3.11 a comprehension has a frame of its own, which would hide the caller's line.
        futures = []
        for rank in range(self.size):
            futures.append(self.submit(np.array, data, name="fetch", rank=rank))
        return futures[self.rank]


class Recording:
    """Tasks that can be run many times, with no analysis of their dependencies; see `Scope.record`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._tasks: _core.Recording | None = None

    def __enter__(self) -> Self:
        self._scope._begin_recording()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exception is None:
            self._tasks = self._scope._end_recording()
        else:
            self._scope._drop_recording()
