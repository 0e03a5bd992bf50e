"""The time for each task of a stencil of width 16, beside Dask's threaded scheduler.

Each figure has the building and the submission of the graph, and the wait for it; but a Dask graph is built
beforehand, unless its row says otherwise. The contenders take turns, and ratios are formed within a round.
"""

import argparse
import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask.threaded
import numpy as np
from dask._task_spec import DataNode, Task, TaskRef
from dask.base import compute
from dask.delayed import delayed

import neardag
import neardag.dask
from neardag import read, write

WIDTH = 16
NATIVE = (
    "void step(double *l, double *m, double *r, double *out) { *out = (*l + *m + *r) / 3 + 1; }"
)


def empty(*cells: object) -> None:
    pass


def count(rounds: int, *cells: object) -> None:
    total = 0
    for i in range(rounds):
        total ^= i & 127


def native_step() -> Any:
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library.name]
        subprocess.run(command, input=NATIVE, text=True, check=True)
        step = ctypes.CDLL(library.name).step
    step.restype, step.argtypes = None, [ctypes.POINTER(ctypes.c_double)] * 4
    return step


def submit_steps(s: neardag.Scope, body: Any, rows: np.ndarray, steps: int) -> None:
    """Slices the rows for each task, as a first program would."""
    for step in range(steps):
        old, new = rows[step % 2], rows[1 - step % 2]
        for i in range(WIDTH):
            left, right = old[i - 1], old[(i + 1) % WIDTH]
            s.submit(body, read(left), read(old[i]), read(right), write(new[i]))


def submit_kept(s: neardag.Scope, body: Any, rows: np.ndarray, steps: int) -> None:
    """Makes each access once."""
    reads = [[read(cell) for cell in row] for row in rows]
    writes = [[write(cell) for cell in row] for row in rows]
    for step in range(steps):
        old, new = reads[step % 2], writes[1 - step % 2]
        for i in range(WIDTH):
            s.submit(body, old[i - 1], old[i], old[(i + 1) % WIDTH], new[i])


def launch_steps(s: neardag.Scope, body: Any, rows: np.ndarray, steps: int) -> None:
    old, new = (s.grid(list(row)) for row in rows)
    for _ in range(steps):
        s.launch(body, old.wrapped(-1), old.read(), old.wrapped(1), new.write())
        old, new = new, old


def replay_steps(s: neardag.Scope, body: Any, rows: np.ndarray, steps: int) -> None:
    with s.record() as two_steps:
        submit_steps(s, body, rows, 2)
    s.replay(two_steps, steps // 2)


def on_neardag(rt: neardag.Runtime, submit: Any, body: Any, steps: int) -> float:
    rows = np.zeros((2, WIDTH, 1))
    start = time.perf_counter()
    with rt.scope() as s:
        submit(s, body, rows, steps)
    seconds = time.perf_counter() - start
    assert (rows[0] == (steps if hasattr(body, "argtypes") else 0)).all()
    return seconds / (steps * WIDTH)


def on_dask(get: Callable[..., Any], steps: int) -> float:
    graph: dict[Any, Any] = {("x", 0, i): DataNode(("x", 0, i), None) for i in range(WIDTH)}
    for step in range(steps):
        for i in range(WIDTH):
            inputs = (TaskRef(("x", step, (i + offset) % WIDTH)) for offset in (-1, 0, 1))
            graph["x", step + 1, i] = Task(("x", step + 1, i), empty, *inputs)
    start = time.perf_counter()
    results = get(graph, [("x", steps, i) for i in range(WIDTH)])
    seconds = time.perf_counter() - start
    assert results == (None,) * WIDTH
    return seconds / (steps * WIDTH)


def on_delayed(get: Callable[..., Any], steps: int) -> float:
    start = time.perf_counter()
    body, row = delayed(empty), [None] * WIDTH
    for _ in range(steps):
        row = [body(row[i - 1], row[i], row[(i + 1) % WIDTH]) for i in range(WIDTH)]
    results = compute(*row, scheduler=get)  # type: ignore[no-untyped-call]
    seconds = time.perf_counter() - start
    assert results == (None,) * WIDTH
    return seconds / (steps * WIDTH)


def on_threads(body: Callable[[], None], threads: int) -> float:
    """With no graph at all, this is the most that the cores can give."""

    def loop() -> None:
        for _ in range(100 * WIDTH):
            body()

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(threads):
            pool.submit(loop)
    return (time.perf_counter() - start) / (100 * WIDTH * threads)


def show(name: str, seconds: list[float], peer: list[float]) -> None:
    leads = sorted(theirs / ours for ours, theirs in zip(seconds, peer, strict=True))
    lead = f"{statistics.median(leads):.3g}x ({leads[0]:.3g} to {leads[-1]:.3g})"
    print(f"| {name} | {statistics.median(seconds) * 1e6:.3g} us | {lead} |")


def compare(contenders: dict[str, Callable[[], float]], rounds: int) -> None:
    """Shows each contender beside the first."""
    figures = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    for name, *seconds in zip(contenders, *figures, strict=True):
        show(name, seconds, [own[0] for own in figures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    rt, step = neardag.Runtime(options.workers), native_step()
    threads = partial(dask.threaded.get, num_workers=options.workers)
    print(sys.version)
    compare(
        {
            "Dask's threaded scheduler": partial(on_dask, threads, 300),
            "the same, with dask.delayed's building": partial(on_delayed, threads, 30),
            "neardag.dask.get": partial(on_dask, partial(neardag.dask.get, runtime=rt), 300),
            "Python body, sliced for each task": partial(on_neardag, rt, submit_steps, empty, 4000),
            "Python body, accesses kept": partial(on_neardag, rt, submit_kept, empty, 4000),
            "Python body, launched": partial(on_neardag, rt, launch_steps, empty, 4000),
            "Python body, replayed": partial(on_neardag, rt, replay_steps, empty, 4000),
            "native body, sliced for each task": partial(on_neardag, rt, submit_steps, step, 4000),
            "native body, launched": partial(on_neardag, rt, launch_steps, step, 20000),
            "native body, replayed": partial(on_neardag, rt, replay_steps, step, 20000),
        },
        options.rounds,
    )
    start = time.perf_counter()
    count(10**6)
    work = partial(count, int(100 / (time.perf_counter() - start)))
    timed: dict[str, Callable[[], float]] = {
        f"Python body of 100 us, {workers} workers": partial(
            on_neardag, neardag.Runtime(workers), submit_steps, work, 200
        )
        for workers in (1, options.workers)
    }
    timed["the same bodies, in bare threads"] = partial(on_threads, work, options.workers)
    compare(timed, 3 * options.rounds)


if __name__ == "__main__":
    main()
