"""Arguments, futures, reductions, launches and replay."""

import collections
import gc
import sys
import sysconfig
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import neardag
from neardag import read, write


def test_a_body_gets_the_memory_itself_and_reads_are_read_only(rt: neardag.Runtime) -> None:
    x = np.zeros(8)

    def look(a: np.ndarray, bare: np.ndarray, pair: list[Any], *, out: np.ndarray) -> list[Any]:
        return [(np.shares_memory(own, x), own.flags.writeable) for own in (a, bare, pair[0], out)]

    with rt.scope() as s:
        seen = s.submit(look, read(x[:2]), x[2:4], [x[4:6], "text"], out=write(x[6:]))
    assert seen.result() == [(True, False)] * 3 + [(True, True)]
    assert x.flags.writeable


def test_any_object_is_a_datum_and_futures_are_arguments(rt: neardag.Runtime) -> None:
    log: list[int] = []
    with rt.scope() as s:
        for i in range(500):
            s.submit(list.append, write(log), i)
        early = s.fetch(log)
        s.submit(list.clear, write(log))
        parts = [s.submit(pow, i, 2) for i in range(10)]
        made = s.submit(np.zeros, 3)
        s.submit(np.ndarray.fill, write(made), s.submit(sum, parts))
        s.submit(np.add, made, made, out=write(made))
        assert s.submit(np.sum, made).result() == 6 * 285
    assert (early.result(), log) == (list(range(500)), [])
    with rt.scope() as s:
        assert s.submit(len, early).result() == 500


def test_higher_priorities_run_first_and_a_wait_can_time_out() -> None:
    order: list[int] = []
    gate = threading.Event()
    with neardag.Runtime(1) as rt, rt.scope() as s:
        first = s.submit(gate.wait, 20)
        for priority in (1, 3, 2):
            s.submit(lambda _, own: order.append(own), first, priority, priority=priority)
        with pytest.raises(TimeoutError):
            first.result(timeout=0.01)
        assert not first.done()
        gate.set()
    assert order == [3, 2, 1]


def test_a_submitter_that_waits_for_the_window_lets_python_bodies_run() -> None:
    count = [0]
    with neardag.Runtime(2, window=4) as rt, rt.scope() as s:
        for _ in range(2000):
            s.submit(lambda count: count.append(count.pop() + 1), write(count))
        s.wait()
        assert count == [2000]


def test_nothing_is_kept_once_its_tasks_have_ended(rt: neardag.Runtime) -> None:
    with rt.scope() as s:
        x = np.zeros(4)
        copied = s.submit(np.copy, x)
        s.submit(np.sum, copied)
        s.wait()
        alive = [weakref.ref(x), weakref.ref(copied.result())]
        del x, copied
        # With no GIL, an object that another thread has made may wait for that thread or the collector.
        if sysconfig.get_config_var("Py_GIL_DISABLED"):
            gc.collect()
        assert [own() is None for own in alive] == [True, True]


def test_arrays_are_allocated_on_zones_and_outlive_the_runtime() -> None:
    with neardag.Runtime(topology="pack:2 [numa] core:1 pu:1") as rt:
        arrays = [rt.zeros((64, 64), np.int32, zone=zone) for zone in rt.zones]
        with rt.scope() as s:
            for array in arrays:
                s.submit(np.ndarray.fill, write(array[:32]), 7)
        stats = rt.stats()
        assert (len(arrays), stats["local_bytes"] + stats["remote_bytes"]) == (2, 2 * 32 * 64 * 4)
        assert rt.zeros(0).shape == (0,)
        with pytest.raises(ValueError, match="zone"):
            rt.zeros(5, zone=2)
    gc.collect()
    assert [array.sum() for array in arrays] == [7 * 32 * 64] * 2


def test_reductions_of_arrays_and_of_objects(rt: neardag.Runtime) -> None:
    total, least, words = np.ones((2, 3)), np.array(50), collections.Counter("a")
    with rt.scope() as s:
        into_total = s.reduction(total.T[::-1], lanes=4)
        into_least = s.reduction(least, np.minimum)
        into_words = s.reduction(words, collections.Counter.update)
        for i in range(3, 100):
            s.submit(lambda own, i: np.add(own[0], i, out=own[0]), into_total, i)
            s.submit(lambda own, i: np.minimum(own, i, out=own), into_least, i)
            s.submit(collections.Counter.update, into_words, "ab")
        assert s.fetch(least).result() == 3
    assert total.tolist() == [[1, 1, 4948]] * 2
    assert words == {"a": 98, "b": 97}


@pytest.mark.parametrize("edge", ["shifted", "clamped", "wrapped"])
def test_a_launch_gives_each_point_its_neighbour(rt: neardag.Runtime, edge: str) -> None:
    old, new = np.arange(12).reshape(3, 4, 1), np.zeros((3, 4, 3), int)

    def note(i: int, j: int, other: np.ndarray | None, out: np.ndarray) -> None:
        out[:] = i, j, -1 if other is None else other[0]

    with rt.scope() as s:
        grids = [s.grid([list(row) for row in own]) for own in (old, new)]
        s.launch(note, neardag.POINT, getattr(grids[0], edge)(1, -2), grids[1].write())
    mode: dict[str, Any] = {
        "shifted": {"constant_values": -1},
        "clamped": {"mode": "edge"},
        "wrapped": {"mode": "wrap"},
    }[edge]
    assert (new[..., :2] == np.moveaxis(np.indices((3, 4)), 0, -1)).all()
    assert (new[..., 2] == np.pad(old[..., 0], 2, **mode)[3:6, :4]).all()


def test_a_recording_runs_only_when_replayed_and_knows_its_iteration(rt: neardag.Runtime) -> None:
    log: list[int] = []
    total = np.zeros(())
    with rt.scope() as s:
        with s.record() as step:
            s.submit(list.append, write(log), neardag.ITERATION)
            add = s.reduction(total)
            s.launch(lambda i, own: np.add(own, i, out=own), neardag.POINT, add, over=range(2, 5))
        s.wait()
        assert log == []
        s.replay(step, 3)
        s.replay(step)
    assert (log, total) == ([0, 1, 2, 3], 36)


def test_bodies_run_in_parallel_just_if_python_is_free_threaded() -> None:
    is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    assert getattr(sys, "_is_gil_enabled", lambda: True)() != is_free_threaded


def test_a_report_names_the_tasks_as_text_and_shows_in_a_notebook(tmp_path: Path) -> None:
    with neardag.Runtime(2, trace=True) as rt:
        for name in ("<img src=x>", "second"):
            with rt.scope() as s:
                s.submit(np.ones, 10**5, name=name)
            report = rt.report()
            assert "<img src=x>" not in report.page
    assert "second" in report.page
    assert "img src" not in report.page
    assert str(report).count(".") > 0
    shown = report._repr_html_()
    assert shown.startswith("<iframe")
    assert shown.count("<") == 2
    report.save(tmp_path / "run.html")
    assert (tmp_path / "run.html").read_text() == report.page
    with neardag.Runtime(1, trace=tmp_path / "run.json") as rt, rt.scope() as s:
        s.submit(int)
    assert '"name":"int"' in (tmp_path / "run.json").read_text()
