"""Failures, refusals, Ctrl-C, exits and forks."""

import threading
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import neardag
from neardag import read, write


def divide(x: np.ndarray) -> float:
    return 1 / int(x[0])


def test_a_tasks_exception_comes_at_the_end_with_its_traceback_name_and_line(
    rt: neardag.Runtime,
) -> None:
    x = np.zeros(1)
    s = rt.scope()
    failed = s.submit(divide, write(x), name="invert")
    line = traceback.extract_stack()[-1].lineno
    skipped = s.submit(np.ndarray.fill, write(x), 1)
    for future in (failed, skipped):
        with pytest.raises(ZeroDivisionError):
            future.result()
    with pytest.raises(ZeroDivisionError) as caught:
        s.close()
    assert line is not None
    assert caught.value.__notes__ == [f'in task "invert", submitted at {__file__}:{line - 1}']
    assert caught.traceback[-1].name == "divide"
    assert x[0] == 0
    with pytest.raises(neardag.TaskError, match="ZeroDivisionError"):
        skipped.result()


def test_a_point_and_a_merge_that_fail_are_named(rt: neardag.Runtime) -> None:
    with pytest.raises(ZeroDivisionError, match=r"at point \[1, 2\]"), rt.scope() as s:
        s.launch(lambda i, j: 1 / (3 * i + j - 5), neardag.POINT, over=(2, 3))
    with pytest.raises(TypeError, match="must change its first"), rt.scope() as s:
        s.submit(list.append, s.reduction([], lambda a, b: a + b), 1)


def test_a_written_array_is_not_passed_on_through_a_future(rt: neardag.Runtime) -> None:
    x = np.zeros(4)
    with pytest.raises(neardag.Error, match="pass that array"), rt.scope() as s:
        s.submit(np.sum, s.submit(np.add, x, 1, out=write(x)))


def test_a_failure_is_shown_once_whether_or_not_its_scope_is_closed(run: Any) -> None:
    source = """
        import neardag

        rt = neardag.Runtime(1)
        dropped = rt.scope()
        dropped.submit(int, "?")
        while not dropped.is_cancelled:
            pass
        del dropped
        with rt.scope() as s:
            s.submit(divmod, 1, 0)
    """
    errors = run(source, status=1).stderr
    assert [errors.count(own) for own in ("ValueError", "ZeroDivisionError", "at exit")] == [
        1,
        1,
        0,
    ]


def test_the_programs_own_exception_and_cancel_drop_the_later_tasks(rt: neardag.Runtime) -> None:
    log: list[int] = []

    def program(end: Callable[[neardag.Scope], object]) -> None:
        with rt.scope() as s:
            s.submit(wait_for_cancel, s, write(log))
            s.submit(list.append, write(log), 1)
            end(s)

    def wait_for_cancel(s: neardag.Scope, log: list[int]) -> None:
        while not s.is_cancelled:
            threading.Event().wait(0.001)

    with pytest.raises(KeyError):
        program(lambda s: {}["mine"])
    with pytest.raises(neardag.Cancelled):
        program(neardag.Scope.cancel)
    assert log == []


X = np.zeros(8)
REFUSALS: list[tuple[Callable[[neardag.Scope], object], type[Exception], str]] = [
    (lambda s: write(X[3]), TypeError, "NumPy scalar"),
    (lambda s: write(5), TypeError, "cannot be changed in place"),
    (lambda s: write(np.broadcast_to(X, (2, 8))), ValueError, "read-only"),
    (lambda s: s.submit(X.sum), TypeError, "bound method"),
    (lambda s: s.submit(len, np.linalg.qr(np.eye(2))), TypeError, "plain list"),
    (lambda s: s.grid([s.submit(int)]), TypeError, "give its result"),
    (
        lambda s: s.launch(int, s.grid([X]).read(), s.grid([X, X]).read()),
        ValueError,
        "needs `over`",
    ),
    (lambda s: s.submit(5), TypeError, "must be callable"),
    (lambda s: s.submit(int, rank=1), ValueError, "no rank 1"),
    (lambda s: s.submit(int, neardag.POINT), TypeError, "of a launch"),
    (lambda s: s.submit(int, s.reduction(X), read(X[1:])), ValueError, "in any other way"),
    (lambda s: s.reduction(X, np.subtract), TypeError, "give the identity"),
    (lambda s: s.grid([[X], []]), ValueError, "equally long"),
    (lambda s: s.grid([X]).shifted(1, 1), ValueError, "1 dimensions"),
    (lambda s: s.launch(int), ValueError, "needs a grid"),
    (lambda s: s.launch(int, s.grid([X]).read(), over=2), ValueError, "beyond a grid"),
    (lambda s: s.launch(int, s.grid([X[:5], X[4:]]).write()), ValueError, "overlaps"),
    (lambda s: s.replay(s.record()), ValueError, "has ended"),
    (lambda s: neardag.Runtime(wrokers=2), ValueError, "choose from: workers"),
    (lambda s: neardag.Runtime(0), ValueError, "workers"),
]


@pytest.mark.parametrize(("call", "kind", "cause"), REFUSALS)
def test_a_refusal_names_its_cause_and_the_scope_goes_on(
    rt: neardag.Runtime, call: Any, kind: type[Exception], cause: str
) -> None:
    with rt.scope() as s:
        with pytest.raises(kind, match=cause):
            call(s)
        assert s.submit(len, X).result() == 8


def test_a_scope_is_not_used_from_a_task_after_its_end_or_with_anothers_handles(
    rt: neardag.Runtime,
) -> None:
    with pytest.raises(neardag.Error, match="a task cannot submit"), rt.scope() as s:
        s.submit(s.submit, int)
    with pytest.raises(neardag.Error, match="has ended"):
        s.submit(int)
    with rt.scope() as first, rt.scope() as second:
        with pytest.raises(ValueError, match="another scope"):
            second.launch(int, first.grid([X]).read())
        with pytest.raises(ValueError, match="another scope"):
            second.submit(int, first.reduction(X))


@pytest.mark.parametrize(
    "wait",
    ["pass", "s.wait()", "future.result()", "while True: s.submit(int, write(log))", "endless()"],
)
def test_ctrl_c_ends_any_wait_and_a_body_that_never_would(run: Any, wait: str) -> None:
    source = f"""
        import os, signal, threading, neardag
        from neardag import write

        def spin(log):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                pass

        def endless():
            with s.record() as step:
                s.submit(int)
            s.replay(step, 10**15)

        # A job that a shell has put in the background starts with this signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        log = []
        rt = neardag.Runtime(2)
        try:
            with rt.scope() as s:
                future = s.submit(spin, write(log))
                s.submit(list.append, write(log), 1)
                {wait}
        except KeyboardInterrupt:
            with rt.scope() as s:
                print(s.submit(len, log).result())
    """
    done = run(source)
    assert (done.stdout, done.stderr) == ("0\n", "")


@pytest.mark.parametrize(
    ("work", "warns"),
    [
        ("with rt.scope() as s: s.submit(int)", False),
        ("s = rt.scope(); [s.submit(spin) for _ in range(9)]; time.sleep(0.1)", True),
        ("s = rt.scope(); s.submit(time.sleep, 1000); time.sleep(0.1)", True),
        ("threading.Thread(target=busy, daemon=True).start(); time.sleep(0.2)", True),
    ],
)
def test_exiting_with_a_live_runtime_does_not_hang(run: Any, work: str, warns: bool) -> None:
    source = f"""
        import sys, threading, time, neardag

        def spin():
            while True:
                pass

        def busy():
            with rt.scope() as s:
                while True:
                    s.submit(int)

        rt = neardag.Runtime(2)
        {work}
        sys.exit(3)
    """
    assert ("scope is open at exit" in run(source, status=3).stderr) == warns


def test_a_forked_child_is_refused_the_runtime_and_can_start_its_own(run: Any) -> None:
    source = """
        import os, sys, time, warnings, neardag, neardag.linalg

        warnings.simplefilter("ignore", DeprecationWarning)
        neardag.linalg.inv([[2.0]])
        rt = neardag.Runtime(2)
        s = rt.scope()
        slow = s.submit(time.sleep, 0.5)
        for round in range(30):
            for _ in range(500):
                s.submit(int)
            if os.fork() == 0:
                for call in [s.close, rt.scope] + [slow.result] * (not slow.done()):
                    try:
                        call()
                        os._exit(1)
                    except neardag.Error as error:
                        assert "fork" in str(error), error
                assert neardag.linalg.inv([[4.0]]) == 0.25
                sys.exit(0)
            assert os.wait()[1] == 0
        s.close()
        print(rt.stats()["tasks"])
    """
    done = run(source)
    assert (done.stdout, done.stderr) == ("15001\n", "")
