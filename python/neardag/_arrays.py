"""Collections of arrays that every rank can name."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neardag import _core

Key = int | tuple[int, ...]
Shape = int | tuple[int, ...]

_KEY_BITS = 60


def as_shape(shape: Shape) -> tuple[int, ...]:
    """The extents of an array, from one number or several."""
    extents = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else (shape,)))
    if any(extent < 0 for extent in extents):
        raise ValueError(f"an array cannot have the shape {shape}")
    return extents


def _number_of(key: Key) -> int:
    """The runtime's key. Its highest bits say how many indices the others are divided among."""
    indices = key if isinstance(key, tuple) else (key,)
    if not 1 <= len(indices) <= 3:
        raise KeyError(f"a key is an integer, or a tuple of up to three; not {key!r}")
    bits = _KEY_BITS // len(indices)
    number = len(key) if isinstance(key, tuple) else 0
    for index in map(operator.index, indices):
        if not 0 <= index < 1 << bits:
            raise KeyError(f"each index of {key!r} must be from 0 to below 2**{bits}")
        number = number << bits | index
    return number


class Arrays:
    """Shared arrays, each with a key and a rank that owns it; see `Scope.arrays`."""

    local: dict[Key, NDArray[Any]]
    """This rank's own arrays, of those that it has named. They are current once the scope has ended."""

    def __init__(
        self,
        scope: _core.Scope,
        name: str,
        owner: Callable[[Any], int],
        shape: Shape | Callable[[Any], Shape],
        dtype: DTypeLike,
    ) -> None:
        self.local = {}
        self._scope = scope
        self._collection = scope._collection(name)
        self._name = name
        self._owner = owner
        self._shape = shape
        self._dtype = np.dtype(dtype)
        self._members: dict[Key, _core.SharedArray] = {}

    def __getitem__(self, key: Key) -> _core.SharedArray:
        """The array of a key, on any rank. It starts as zeros, unless its owner has lent it memory."""
        member = self._members.get(key)
        return self._add(key, None) if member is None else member

    # Keys have no end, so `__getitem__` must not make this iterable.
    __iter__ = None

    def lend(self, key: Key, array: NDArray[Any]) -> None:
        """On a key's owner, and before the key is used: makes `array` its memory, with no copy."""
        if key in self._members:
            raise ValueError(f"{self._name_of(key)} has been used already")
        self._add(key, array)

    def _name_of(self, key: Key) -> str:
        indices = key if isinstance(key, tuple) else (key,)
        return f"{self._name}[{', '.join(map(str, indices))}]"

    def _add(self, key: Key, lent: NDArray[Any] | None) -> _core.SharedArray:
        number = _number_of(key)
        owner = operator.index(self._owner(key))
        shape = as_shape(self._shape(key) if callable(self._shape) else self._shape)
        if not 0 <= owner < self._scope.size:
            raise ValueError(
                f"the owner of {self._name_of(key)} is {owner}, among {self._scope.size} ranks"
            )
        is_own = owner == self._scope.rank
        if lent is not None and not is_own:
            raise ValueError(f"only rank {owner} can lend memory for {self._name_of(key)}")
        if lent is not None and (lent.shape, lent.dtype) != (shape, self._dtype):
            raise ValueError(
                f"{self._name_of(key)} must have shape {shape} and type {self._dtype}, "
                f"and is lent an array of shape {lent.shape} and type {lent.dtype}"
            )
        master = np.zeros(shape, self._dtype) if is_own and lent is None else lent
        member = self._scope._member(self._collection, number, owner, shape, self._dtype, master)
        self._members[key] = member
        if master is not None:
            self.local[key] = master
        return member
