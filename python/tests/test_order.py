"""Any program over overlapping views gives what NumPy gives in sequence."""

import random
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import neardag
from neardag import commute, read, write

View = Callable[[np.ndarray], np.ndarray]


def random_view(rng: random.Random) -> View:
    """Slices, steps, reversals and transposes, of the same memory under several shapes and types."""
    shape = rng.choice([(720,), (24, 30), (24, 30), (6, 10, 12), (2, 3, 4, 5, 6)])
    index = []
    for extent in shape:
        first = rng.randrange(extent)
        stop = rng.randint(first, min(extent, first + 1 + extent // rng.choice([1, 3])))
        index.append(slice(first, max(stop, first + (rng.random() < 0.95)), rng.randint(1, 2)))
    axes = rng.sample(range(len(shape)), len(shape))
    step = rng.choice([1, 1, -1])
    return lambda x: x.reshape(shape)[tuple(index)].transpose(axes)[::step]


def mix(salt: int, out: np.ndarray, *inputs: np.ndarray | None) -> None:
    total = sum(int(own.sum()) for own in inputs if own is not None)
    if salt % 7 == 0:
        # Others then run meanwhile, if they are wrongly allowed to.
        time.sleep(1e-4)
    total += sum(int(own.sum()) for own in inputs if own is not None)
    out[...] = (out * 3 + total + salt) % 1009


def add(salt: int, out: np.ndarray) -> None:
    old = out.copy()
    if salt % 7 == 0:
        time.sleep(1e-4)
    out[...] = old + salt


class Program:
    """Submits random steps, and keeps a function for each that does the same in sequence."""

    def __init__(self, s: neardag.Scope, x: np.ndarray, seed: int) -> None:
        self.s, self.x, self.rng = s, x, random.Random(seed)
        self.views = [random_view(self.rng) for _ in range(6)]
        halves = x.reshape(2, 6, 60)
        self.grids = [s.grid(list(half)) for half in halves]
        self.recordings: list[tuple[neardag.Recording, list[Any]]] = []

    def view(self) -> View:
        return self.rng.choice(self.views) if self.rng.random() < 0.5 else random_view(self.rng)

    def step(self) -> Callable[[np.ndarray], None]:
        s, x, salt, out = self.s, self.x, self.rng.randrange(1000), self.view()
        kind = self.rng.choice(["write"] * 5 + ["commute", "reduce", "launch"])
        if kind == "write":
            inputs = [self.view() for _ in range(self.rng.randrange(3))]
            priority = self.rng.randrange(3)
            s.submit(mix, salt, write(out(x)), *(read(v(x)) for v in inputs), priority=priority)
            return lambda y: mix(salt, out(y), *(v(y) for v in inputs))
        if kind == "launch":
            old = self.rng.randrange(2)
            s.launch(mix, salt, self.grids[1 - old].write(), self.grids[old].wrapped(1))

            def sweep(y: np.ndarray) -> None:
                halves = y.reshape(2, 6, 60)
                for i in range(6):
                    mix(salt, halves[1 - old, i], halves[old, (i + 1) % 6])

            return sweep
        access = commute(out(x)) if kind == "commute" else s.reduction(out(x))
        for _ in range(3):
            s.submit(add, salt, access)
        return lambda y: add(3 * salt, out(y))

    def steps(self) -> list[Any]:
        chance = self.rng.random()
        if chance < 0.03:
            with self.s.record() as recording:
                steps = [self.step() for _ in range(self.rng.randint(1, 6))]
            self.recordings.append((recording, steps))
            return []
        if chance < 0.1 and self.recordings:
            recording, steps = self.rng.choice(self.recordings)
            times = self.rng.randrange(3)
            self.s.replay(recording, times)
            return steps * times
        return [self.step()]


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_programs_give_the_sequential_result(rt: neardag.Runtime, first_seed: int) -> None:
    for seed in range(first_seed, first_seed + 50):
        x = np.arange(720)
        expected = x.copy()
        with rt.scope() as s:
            program = Program(s, x, seed)
            steps = [step for _ in range(60) for step in program.steps()]
        for step in steps:
            step(expected)
        assert (x == expected).all(), seed


@pytest.mark.parametrize(
    "parts",
    [
        lambda a: (a[:4], a[4:]),
        lambda a: (a[:, :4], a[:, 4:]),
        lambda a: (a[:, ::2], a[:, 1::2]),
        lambda a: (a[:4, :4].T, a[4:, 2:][::-1]),
    ],
)
def test_views_with_no_common_element_run_side_by_side(rt: neardag.Runtime, parts: Any) -> None:
    a = np.zeros((8, 8))
    meeting = threading.Barrier(2, timeout=20)
    with rt.scope() as s:
        s.submit(np.sum, read(a))
        for part in parts(a):
            s.submit(lambda part: part.fill(meeting.wait() + 1), write(part))
        total = s.submit(np.count_nonzero, a)
    assert total.result() == sum(part.size for part in parts(a))


def test_ever_new_views_are_forgotten_and_stay_in_order(rt: neardag.Runtime) -> None:
    x = np.zeros(3000, int)
    y = np.zeros(150_000, int)
    with rt.scope() as s:
        for k in range(len(x)):
            s.submit(np.add, x[k:], 1, out=write(x[k:]))
        for k in range(len(y)):
            s.submit(np.ndarray.fill, write(y[k : k + 1]), k)
        total = s.submit(np.sum, y)
    assert (x == np.arange(1, 3001)).all()
    assert total.result() == sum(range(len(y)))


def test_runs_of_reads_of_a_whole_with_many_tiles_keep_their_order(rt: neardag.Runtime) -> None:
    for seed in range(20):
        rng = random.Random(seed)
        x = np.arange(720)
        expected = x.copy()
        sums = np.zeros((400, 1), int)
        expected_sums = sums.copy()
        with rt.scope() as s:
            for tile in x.reshape(48, 15):
                s.submit(add, 0, write(tile))
            for step in range(400):
                salt, tile = rng.randrange(1000), rng.randrange(48)
                kind = rng.choice(["read"] * 6 + ["write", "both"])
                if kind == "read":
                    s.submit(mix, salt, write(sums[step]), read(x))
                    mix(salt, expected_sums[step], expected)
                    continue
                inputs = [read(x)] if kind == "both" else []
                s.submit(mix, salt, write(x.reshape(48, 15)[tile]), *inputs, priority=1)
                mix(salt, expected.reshape(48, 15)[tile], expected if inputs else None)
        assert (x == expected).all(), seed
        assert (sums == expected_sums).all(), seed


def test_the_readers_of_a_whole_with_many_tiles_run_side_by_side(rt: neardag.Runtime) -> None:
    x = np.zeros((48, 15), int)
    meeting = threading.Barrier(2, timeout=20)

    def meet(whole: np.ndarray) -> int:
        meeting.wait()
        return int(whole.sum())

    with rt.scope() as s:
        for tile in x:
            s.submit(np.ndarray.fill, write(tile), 1)
        first = s.submit(meet, read(x))
        for _ in range(8):
            s.submit(np.sum, read(x))
        last = s.submit(meet, read(x))
    assert first.result() == last.result() == x.size


def test_many_reads_of_a_whole_with_many_tiles_make_a_graph_of_linear_size(tmp_path: Path) -> None:
    def bytes_of_trace(count: int) -> int:
        x = np.zeros((count, 2))
        trace = tmp_path / f"{count}.json"
        with neardag.Runtime(1, trace=trace) as rt, rt.scope() as s:
            for tile in x:
                s.submit(len, write(tile))
            for _ in range(count):
                s.submit(len, read(x))
        return trace.stat().st_size

    # A quadratic graph would give 64. The arrows in a trace vary with timing, by under a factor of two.
    assert bytes_of_trace(1600) < 24 * bytes_of_trace(200)
