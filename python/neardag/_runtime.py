"""The runtime, and what becomes of it when the process forks or exits."""

import atexit
import contextlib
import math
import os
import threading
import time
import warnings
import weakref
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neardag import _core
from neardag._arrays import Shape, as_shape
from neardag._report import Report
from neardag._scope import Scope, open_scopes

_EXIT_PATIENCE = 2.0
"""The seconds for which an exit waits for Python bodies that it has interrupted."""


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


class Runtime(_core.Runtime):
    """A pool of pinned workers.

    `trace` is a file for the trace, or `True` to keep it for `report`. With `comm`, an mpi4py communicator,
    the ranks are those of the communicator and not the launcher's; each must make this call. The other
    options are those of the reference page, such as `scheduler="ws"` or `memory_budget="8GiB"`.
    """

    def __init__(
        self,
        workers: int | None = None,
        *,
        trace: bool | str | os.PathLike[str] = False,
        comm: Any = None,
        **options: object,
    ) -> None:
        options.update(workers=workers, trace=None if isinstance(trace, bool) else trace)
        texts = [(name, _as_text(value)) for name, value in options.items() if value is not None]
        ranks = None if comm is None else (comm.rank, comm.size, comm.allgather)
        self._start(texts, trace is True, ranks)
        self._is_traced = bool(trace or os.environ.get("NEARDAG_TRACE"))
        _process.runtimes.add(self)
        if comm is not None:
            # The ranks connect now, while all of them are in this call.
            _ = self.size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the workers once no scope is open, and writes the trace if it has a file."""
        if _process.default is self:
            _process.default = None
        super().close()

    def scope(self, *, shared: bool = False) -> Scope:
        """Opens a scope, for a `with`. A shared one spans all ranks, each of which must open it."""
        return Scope(self, shared, self._is_traced)

    def zeros(
        self,
        shape: Shape,
        dtype: DTypeLike = float,
        *,
        zone: int | None = None,
        placement: str | None = None,
    ) -> NDArray[Any]:
        """Allocates an array on a zone, by a placement such as `"blocks"`, or where the runtime chooses."""
        extents, kind = as_shape(shape), np.dtype(dtype)
        if kind.hasobject:
            raise TypeError("an array on a zone cannot hold Python objects")
        if zone is not None and placement is not None:
            raise ValueError("give either a zone or a placement")
        where = placement if zone is None else f"zone:{zone}"
        memory = np.asarray(self._allocate(math.prod(extents) * kind.itemsize, where))
        return np.ndarray(extents, kind, memory)

    def report(self, title: str = "neardag") -> Report:
        """Reports on the tasks since the start or the last report. A notebook shows the result as a page."""
        return Report(*self._report(title))


class _Process:
    """What a forked child must not take over."""

    def __init__(self) -> None:
        self.runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()
        self.default: Runtime | None = None
        self.lock = threading.Lock()


_process = _Process()


def default_runtime() -> Runtime:
    """The runtime that `neardag.linalg` and `neardag.dask` use unless they are given one."""
    with _process.lock:
        if _process.default is None:
            _process.default = Runtime()
        return _process.default


def _forget_parent() -> None:
    global _process
    open_scopes.clear()
    _process = _Process()


def _exit() -> None:
    """Ends all workers that can be ended while Python is still whole."""
    scopes = list(open_scopes)
    if scopes:
        warnings.warn(
            "a neardag scope is open at exit, so its tasks are cancelled", RuntimeWarning, 1
        )
    deadline = time.monotonic() + _EXIT_PATIENCE
    while sum(scope._interrupt() for scope in scopes) and time.monotonic() < deadline:
        time.sleep(0.001)
    for scope in scopes:
        # Another thread may be in the middle of a call on the scope, and ends it itself.
        with contextlib.suppress(Exception):
            if not scope._interrupt():
                scope.close()
    for runtime in list(_process.runtimes):
        runtime.close()


os.register_at_fork(after_in_child=_forget_parent)
atexit.register(_exit)
