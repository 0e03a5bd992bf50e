"""Finds the address and the types of a native function from ctypes, cffi or Numba."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Parameter = tuple[bool, np.dtype[Any] | None, Callable[[Any], object] | None]
"""Whether a parameter is a pointer; the type of its number, or of what it points to; and any further check."""

Description = tuple[int, str, bool, list[Parameter]]
"""A function's address and name, whether it returns a status, and its parameters."""


def describe(body: Any) -> Description | None:
    """Describes a native function, and gives `None` for any other callable."""
    if isinstance(body, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return _describe_ctypes(body, getattr(body, "__name__", "native"))
    if type(body).__module__.startswith("numba.") and hasattr(body, "native_name"):
        return _describe_ctypes(body.ctypes, body.__name__)
    backend = sys.modules.get("_cffi_backend")
    if backend is not None and isinstance(body, backend.FFI.CData):
        return _describe_cffi(backend.FFI(), body)
    if not callable(body):
        raise TypeError(f"a task's body must be callable, and not of type {type(body).__name__}")
    return None


def _number(dtype: np.dtype[Any] | None, name: object) -> Parameter:
    if dtype is None or dtype.kind not in "biuf" or dtype.char in "eg":
        raise TypeError(f"a native body takes pointers, integers, floats and doubles, not {name}")
    return False, dtype, None


def _refuse_result(name: object) -> TypeError:
    return TypeError(f"a native body must return void, or an int that is 0 on success; not {name}")


def _describe_ctypes(function: Any, name: str) -> Description:
    if function._flags_ & ctypes.pythonapi._func_flags_ & ~ctypes.CDLL._func_flags_:
        raise TypeError(f"{name} needs the GIL, as a PyDLL's do; call it from a Python body")
    if function.argtypes is None:
        raise TypeError(f"set the argtypes of {name}, so that its arguments can be checked")
    if function.restype not in (None, ctypes.c_int):
        raise _refuse_result(function.restype)
    address = ctypes.cast(function, ctypes.c_void_p).value
    if address is None:
        raise ValueError("the function is a null pointer")
    parameters = [_ctypes_parameter(kind) for kind in function.argtypes]
    return address, name, function.restype is not None, parameters


def _ctypes_parameter(kind: Any) -> Parameter:
    if kind in (ctypes.c_void_p, ctypes.c_char_p):
        return True, None, None
    if hasattr(kind, "_dtype_"):  # from numpy.ctypeslib.ndpointer
        return True, kind._dtype_, kind.from_param
    if issubclass(kind, ctypes._Pointer):
        return True, np.dtype(kind._type_), None
    return _number(np.dtype(kind) if issubclass(kind, ctypes._SimpleCData) else None, kind)


def _describe_cffi(ffi: Any, function: Any) -> Description:
    kind = ffi.typeof(function)
    if kind.kind != "function" or kind.ellipsis:
        raise TypeError(f"a native body must be a function with fixed parameters, not {kind.cname}")
    if kind.result.cname not in ("void", "int", "int32_t"):
        raise _refuse_result(kind.result.cname)
    address = int(ffi.cast("uintptr_t", function))
    if address == 0:
        raise ValueError("the function is a null pointer")
    parameters = [
        (True, _cffi_dtype(ffi, own.item), None)
        if own.kind == "pointer"
        else _number(_cffi_dtype(ffi, own), own.cname)
        for own in kind.args
    ]
    return address, "native", kind.result.cname != "void", parameters


def _cffi_dtype(ffi: Any, kind: Any) -> np.dtype[Any] | None:
    """The type of a number, or `None` for anything else."""
    if kind.kind not in ("primitive", "enum") or kind.cname == "char":
        return None
    if "complex" in kind.cname.lower():
        letter = "c"
    elif kind.cname in ("float", "double", "long double"):
        letter = "f"
    elif kind.cname == "_Bool":
        letter = "b"
    else:
        letter = "i" if int(ffi.cast(kind, -1)) < 0 else "u"
    return np.dtype(f"{letter}{ffi.sizeof(kind)}")
