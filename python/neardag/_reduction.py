"""How the private copies of a reduction start, and how they are merged."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from neardag import _core

Start = Callable[[], object]
Merge = Callable[[Any, Any], object]


def functions_for(target: Any, merge: Merge, identity: Any) -> tuple[Start, Merge]:
    """The function that makes a copy, and the one that adds its second argument to its first."""
    if not isinstance(target, np.ndarray | _core.SharedArray):
        if identity is not None and not callable(identity):
            raise TypeError("for an object, the identity is a function that makes an empty one")
        return identity or type(target), _in_place(merge)
    if identity is None:
        identity = _identity_of(merge, target.dtype)
    # A native body finds a copy's elements in the order that the target has them in.
    if isinstance(target, np.ndarray):
        first = np.full_like(target, identity, subok=False)
    else:
        first = np.full(target.shape, identity, target.dtype)
    start = partial(first.copy, order="K")
    if isinstance(merge, np.ufunc):
        return start, lambda into, other: merge(into, other, out=into)
    return start, _in_place(merge)


def _in_place(merge: Merge) -> Merge:
    def checked(into: object, other: object) -> None:
        result = merge(into, other)
        if result is not None and result is not into:
            raise TypeError("a merge must change its first argument, and return that or None")

    return checked


def _identity_of(merge: Merge, dtype: np.dtype[Any]) -> object:
    is_least = merge in (np.minimum, np.fmin)
    if is_least or merge in (np.maximum, np.fmax):
        if dtype.kind == "f":
            return np.nan if merge in (np.fmin, np.fmax) else np.inf if is_least else -np.inf
        if dtype.kind in "iu":
            return np.iinfo(dtype).max if is_least else np.iinfo(dtype).min
    elif isinstance(merge, np.ufunc) and merge.identity is not None:
        return np.array(merge.identity).astype(dtype)
    raise TypeError(f"give the identity of {merge} for {dtype}: the value that changes nothing")
