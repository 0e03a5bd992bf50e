"""Bodies from ctypes, cffi and Numba."""

import ctypes
import subprocess
from typing import Any

import cffi
import numba
import numpy as np
import pytest

import neardag
from neardag import write

SOURCE = """
#include <unistd.h>
void axpy(long n, float a, const double *x, double *y) { while (n--) y[n] += a * x[n]; }
int status(int code) { return code; }
void many(double *out, signed char a, double b, int c, float d, long e, long f, long g, int h, long i) {
    double all[] = {a, b, c, d, e, f, g, h, i};
    for (int k = 0; k < 9; k++) out[k] = all[k];
}
void shift(long i, const double *left, double *own, long step) { *own = left ? *left + i + step : -1; }
void set_after(const int *earlier, _Atomic int *flag) { *flag = *earlier; }
int await(_Atomic int *flag) { for (int k = 0; k < 20000 && !*flag; k++) usleep(1000); return !*flag; }
void go_and_await(_Atomic int *go, _Atomic int *done) { *go = 1; await(done); }
"""
DOUBLES = ctypes.POINTER(ctypes.c_double)
LONG, INT = ctypes.c_long, ctypes.c_int


@pytest.fixture(scope="module")
def library(tmp_path_factory: pytest.TempPathFactory) -> str:
    path = str(tmp_path_factory.mktemp("native") / "bodies.so")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=SOURCE, text=True, check=True
    )
    return path


def function(library: str, name: str, result: Any, *parameters: Any) -> Any:
    found = ctypes.CDLL(library)[name]
    found.restype, found.argtypes = result, parameters
    return found


def test_each_kind_of_function_gets_its_arrays_and_numbers(
    rt: neardag.Runtime, library: str
) -> None:
    ffi = cffi.FFI()
    ffi.cdef("void axpy(long, float, const double *, double *);")
    from_cffi: Any = ffi.dlopen(library)

    @numba.cfunc("void(int64, float32, CPointer(float64), CPointer(float64))")
    def from_numba(n: Any, a: Any, x: Any, y: Any) -> None:
        for i in range(n):
            y[i] += a * x[i]

    from_ctypes = function(library, "axpy", None, LONG, ctypes.c_float, DOUBLES, DOUBLES)
    x = np.arange(6.0).reshape(2, 3).T
    y, total = np.zeros_like(x), np.zeros_like(x)
    with rt.scope() as s:
        for body in (from_ctypes, from_cffi.axpy, from_numba):
            assert s.submit(body, 6, 0.5, x, write(y)).result() is None
            s.submit(body, 6, 1, y, s.reduction(total))
    assert (y.tolist(), total.tolist()) == ((1.5 * x).tolist(), (3 * x).tolist())


def test_arguments_beyond_the_registers_arrive(rt: neardag.Runtime, library: str) -> None:
    kinds = [ctypes.c_byte, ctypes.c_double, INT, ctypes.c_float, LONG, LONG, LONG, INT, LONG]
    numbers = [-1, 2.5, -3, 4.5, 2**40, 6, 7, -8, 9]
    out = np.zeros(9)
    with rt.scope() as s:
        s.submit(function(library, "many", None, DOUBLES, *kinds), write(out), *numbers)
    assert out.tolist() == numbers


def test_a_native_body_is_launched_and_replayed(rt: neardag.Runtime, library: str) -> None:
    shift = function(library, "shift", None, LONG, DOUBLES, DOUBLES, LONG)
    rows = np.zeros((2, 4, 1))
    with rt.scope() as s:
        grids = [s.grid(list(row)) for row in rows]
        with s.record() as steps:
            for old, new in (grids, grids[::-1]):
                s.launch(shift, neardag.POINT, old.shifted(-1), new.write(), neardag.ITERATION)
        s.replay(steps, 2)
    assert rows[..., 0].tolist() == [[-1, 1, 4, 7], [-1, 1, 3, 7]]


def test_native_tasks_run_while_the_program_holds_the_gil(
    rt: neardag.Runtime, library: str
) -> None:
    flags = np.zeros((2, 1), np.int32)
    pointer = ctypes.POINTER(INT)
    with rt.scope() as s:
        s.submit(function(library, "await", INT, pointer), write(flags[0]))
        s.submit(function(library, "set_after", None, pointer, pointer), flags[0], write(flags[1]))
        # A function of a `PyDLL` is called with the GIL held.
        ctypes.PyDLL(library).go_and_await(*(own.ctypes.data_as(pointer) for own in flags))
        assert flags[1] == 1


def test_a_status_fails_the_task_and_wrong_arguments_are_refused(
    rt: neardag.Runtime, library: str
) -> None:
    status = function(library, "status", INT, INT)
    axpy = function(library, "axpy", None, LONG, ctypes.c_float, DOUBLES, DOUBLES)
    matrix = np.ctypeslib.ndpointer(float, flags="C_CONTIGUOUS")
    in_c_order = function(library, "axpy", None, LONG, ctypes.c_float, matrix, DOUBLES)
    x = np.zeros(4)
    s = rt.scope()
    for arguments, cause in [
        ((axpy, 4, 1.0, x), "takes 4 arguments"),
        ((axpy, 4, 1.0, x.astype("f"), write(x)), "pointer to float64"),
        ((axpy, 2, 1.0, x[::2], write(x)), "has gaps"),
        ((axpy, 4, 1.0, 0, write(x)), "an array or None"),
        ((in_c_order, 4, 1.0, np.zeros((2, 2)).T, write(x)), "C_CONTIGUOUS"),
        ((ctypes.pythonapi.PyErr_Clear,), "needs the GIL"),
        ((status, 2**31), "does not fit"),
        ((status, s.submit(int)), "no future"),
        ((ctypes.CDLL(library).status, 0), "set the argtypes"),
        ((function(library, "status", ctypes.c_double, INT), 0), "must return void"),
    ]:
        with pytest.raises((TypeError, OverflowError), match=cause):
            s.submit(*arguments)
    s.submit(status, 0).result()
    s.submit(status, 7)
    with pytest.raises(neardag.TaskError, match=r'"status", submitted at .*native.py.* returned 7'):
        s.close()
