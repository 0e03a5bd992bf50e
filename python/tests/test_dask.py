"""Dask's collections give what its own scheduler gives."""

import operator
import weakref
from typing import Any

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest

import neardag
from neardag.dask import get


def collections() -> list[Any]:
    x = da.random.default_rng(1).random((60, 40), chunks=(15, 40))
    words = db.from_sequence(range(200), npartitions=7).map(lambda i: f"w{i % 13}")
    nested = dask.delayed(lambda: int(da.ones(10, chunks=2).sum().compute()))()
    parts = [dask.delayed(operator.mul)(nested, i) for i in range(20)]
    return [
        (x @ x.T).std(axis=0),
        x.rechunk((20, 10)).map_overlap(np.negative, depth=2, boundary="reflect")[::-3].cumsum(1),
        da.linalg.svd(x)[1],
        x.map_blocks(lambda block: np.add(block, 0, out=block)),
        words.frequencies(sort=True),
        words.foldby(len, lambda count, _: count + 1, 0, operator.add),
        dask.delayed(dict)(total=dask.delayed(sum)(parts), pair=(parts[1], [parts[2]])),
    ]


def test_arrays_bags_and_delayed_calls() -> None:
    expected = dask.compute(*collections(), scheduler="threads")
    with dask.config.set(scheduler=get):
        np.testing.assert_equal(dask.compute(*collections()), expected)
    np.testing.assert_equal([own.compute(scheduler=get) for own in collections()], list(expected))
    assert da.arange(9, chunks=2).persist(scheduler=get).sum().compute(scheduler=get) == 36


def test_graphs_by_hand() -> None:
    graph = {"a": 1, "b": "a", ("c", 0): (operator.add, "a", (sum, ["a", "b"])), "idle": (int, "?")}
    for keys in [("c", 0), ["b", [("c", 0), "b"]], []]:
        assert get(graph, keys) == dask.get(graph, keys)
    with pytest.raises(ValueError, match="in Dask's task 'idle'"):
        get(graph, "idle")
    with pytest.raises(KeyError, match="no task for 'z'"):
        get(graph, "z")
    with pytest.raises(RuntimeError, match="cycle"):
        get({"a": (abs, "b"), "b": (abs, "a")}, "a")


def test_results_are_freed_as_they_are_used_up(rt: neardag.Runtime) -> None:
    class Block:
        def __init__(self, *inputs: "Block") -> None:
            self.most_alive = max(len(alive), *(own.most_alive for own in inputs), 0)
            alive.add(self)

    alive: weakref.WeakSet[Block] = weakref.WeakSet()
    level = [dask.delayed(Block)() for _ in range(4096)]
    while len(level) > 1:
        level = [dask.delayed(Block)(*level[i : i + 2]) for i in range(0, len(level), 2)]
    assert level[0].compute(scheduler=get, runtime=rt).most_alive < 200
