"""Dense linear algebra on the runtime's workers, with the arguments and results of `scipy.linalg`.

Each function also takes a `runtime`, in place of `neardag.default_runtime()`. A matrix has two dimensions.
"""

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike, NDArray

from neardag import _core
from neardag._runtime import Runtime, default_runtime

__all__ = [
    "LinAlgError",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "inv",
    "lstsq",
    "lu",
    "lu_factor",
    "lu_solve",
    "solve",
]

_Array = NDArray[Any]


def _inputs(check_finite: bool, *values: ArrayLike) -> tuple[list[_Array], np.dtype[Any]]:
    """The values as arrays, and the type that LAPACK would compute in."""
    arrays = [np.asarray_chkfinite(own) if check_finite else np.asarray(own) for own in values]
    if any(own.dtype.kind not in "biufc" for own in arrays):
        raise TypeError("a matrix must hold numbers")
    dtype = np.result_type(np.float32, *(own.dtype for own in arrays))
    return arrays, np.dtype({"g": "d", "G": "D"}.get(dtype.char, dtype.char))


def _fortran(array: _Array, dtype: np.dtype[Any], *, may_share: bool) -> _Array:
    """A matrix as the routines take it. It is a copy unless it `may_share` the array's memory."""
    if array.ndim != 2:
        raise ValueError(f"expected a matrix, and not an array of shape {array.shape}")
    if may_share:
        return np.require(array, dtype, ["F", "A", "W"])
    return np.array(array, dtype, order="F")


def _square(array: _Array, dtype: np.dtype[Any], *, may_share: bool) -> _Array:
    if array.ndim == 2 and array.shape[0] != array.shape[1]:
        raise ValueError(f"expected a square matrix, and not one of shape {array.shape}")
    return _fortran(array, dtype, may_share=may_share)


def _sides(b: _Array, a: _Array, *, may_share: bool) -> _Array:
    """Right-hand sides for the matrix `a`, as a matrix."""
    if b.ndim == 0 or len(b) != len(a):
        raise ValueError(f"a of shape {a.shape} and b of shape {b.shape} do not fit together")
    may_share = may_share and not np.may_share_memory(a, b)
    return _fortran(b[:, None] if b.ndim == 1 else b, a.dtype, may_share=may_share)


def _warn(message: str, depth: int) -> None:
    """Warns as SciPy does, so that a program's filters go on working."""
    category = RuntimeWarning
    if importlib.util.find_spec("scipy"):
        category = importlib.import_module("scipy.linalg").LinAlgWarning
    warnings.warn(message, category, stacklevel=depth + 2)


def _norm(a: _Array) -> float:
    """The 1-norm, with no temporary as large as the matrix."""
    blocks = (a[:, first : first + 64] for first in range(0, a.shape[1], 64))
    return float(np.max([np.abs(block).sum(axis=0).max() for block in blocks]))


def _inverse_norm(a: _Array, solve_in_place: Callable[[_Array, bool], None]) -> float:
    """Hager's estimate of the inverse's 1-norm, by solving with the matrix and with its adjoint."""
    order = len(a)
    probes = np.full((order, 2), 1 / order, a.dtype, order="F")
    # Higham's second probe catches the matrices that leave the first small.
    probes[:, 1] = np.linspace(1, 2, order) * (-1) ** np.arange(order) / (1.5 * order)
    solve_in_place(probes, False)
    signs = np.exp(1j * np.angle(probes[:, :1]))
    signs = np.array(signs if a.dtype.kind == "c" else signs.real, a.dtype, order="F")
    solve_in_place(signs, True)
    column = np.zeros_like(signs)
    column[np.abs(signs).argmax()] = 1
    solve_in_place(column, False)
    return float(np.max([_norm(probes), _norm(column)]))


def _check_condition(dtype: np.dtype[Any], condition: float) -> None:
    if not condition * float(np.finfo(dtype).eps) < 2:
        _warn(f"ill-conditioned matrix (rcond={1 / condition:.3g}): the result may be wrong", 2)


def _factor(runtime: Runtime, a: _Array) -> list[int]:
    swaps, zero_pivot = _core.lu(runtime, a)
    if zero_pivot is not None:
        raise LinAlgError(f"the matrix is singular: pivot {zero_pivot + 1} is exactly zero")
    return swaps


def _mirrored(a: _Array, *, lower: bool, conjugate: bool) -> _Array:
    """The symmetric or Hermitian matrix that has one triangle of `a`."""
    strict = np.tril(a, -1) if lower else np.triu(a, 1)
    whole: _Array = np.asfortranarray(strict + (strict.conj() if conjugate else strict).T)
    np.fill_diagonal(whole, a.diagonal().real if conjugate else a.diagonal())
    return whole


_STRUCTURES = {
    "general": "gen",
    "symmetric": "sym",
    "hermitian": "her",
    "positive definite": "pos",
}


def _structure(assume_a: str | None) -> str:
    structure = _STRUCTURES.get(assume_a or "general", assume_a)
    if structure is None or structure not in _STRUCTURES.values():
        raise ValueError(f"assume_a is {assume_a!r}; choose from: {', '.join(_STRUCTURES)}")
    return structure


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
    *,
    runtime: Runtime | None = None,
) -> _Array:
    """Solves `a @ x = b`: by Cholesky if `assume_a` is `"pos"`, and otherwise by LU.

    It raises `LinAlgError` for a singular matrix, and warns of an ill-conditioned one.
    """
    structure = _structure(assume_a)
    (a, b), dtype = _inputs(check_finite, np.atleast_2d(a), np.atleast_1d(b))
    is_general = structure == "gen"
    factors = _square(a, dtype, may_share=overwrite_a or not is_general)
    x = _sides(b, factors, may_share=overwrite_b)
    if x.size == 0:
        return x.reshape(b.shape)
    if not is_general:
        factors = _mirrored(factors, lower=lower, conjugate=structure != "sym")
    if transposed:
        factors = np.asfortranarray(factors.T)
    rt = runtime or default_runtime()
    norm = _norm(factors)
    if structure == "pos":
        _core.cholesky(rt, factors, True)
    swaps = None if structure == "pos" else _factor(rt, factors)

    def solve_in_place(sides: _Array, with_adjoint: bool) -> None:
        if swaps is None:
            _core.cholesky_solve(rt, factors, True, sides)
        else:
            _core.lu_solve(rt, factors, swaps, 2 if with_adjoint else 0, sides)

    solve_in_place(x, False)
    with np.errstate(all="ignore"):
        _check_condition(dtype, norm * _inverse_norm(factors, solve_in_place))
    return x.reshape(b.shape)


def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
    runtime: Runtime | None = None,
) -> _Array:
    """The inverse. It raises `LinAlgError` for a singular matrix, and warns of an ill-conditioned one."""
    (a,), dtype = _inputs(check_finite, a)
    inverse = _square(a, dtype, may_share=overwrite_a)
    if (structure := _structure(assume_a)) != "gen":
        inverse = _mirrored(inverse, lower=lower, conjugate=structure != "sym")
    if inverse.size:
        rt = runtime or default_runtime()
        norm = _norm(inverse)
        _core.lu_inverse(rt, inverse, _factor(rt, inverse))
        _check_condition(dtype, norm * _norm(inverse))
    return inverse


def cho_factor(
    a: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    runtime: Runtime | None = None,
) -> tuple[_Array, bool]:
    """The Cholesky factor in one triangle of a matrix, and `lower`; for `cho_solve`."""
    (a,), dtype = _inputs(check_finite, a)
    factor = _square(a, dtype, may_share=overwrite_a)
    _core.cholesky(runtime or default_runtime(), factor, bool(lower))
    return factor, lower


def cholesky(
    a: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    runtime: Runtime | None = None,
) -> _Array:
    """The upper triangular `u` with `a = u.conj().T @ u`; or, if `lower`, its adjoint."""
    factor, _ = cho_factor(a, lower, overwrite_a, check_finite, runtime=runtime)
    for col in range(len(factor)):
        factor[slice(col) if lower else slice(col + 1, None), col] = 0
    return factor


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    runtime: Runtime | None = None,
) -> _Array:
    """Solves `a @ x = b` with the result of `cho_factor(a)`."""
    (factor, b), dtype = _inputs(check_finite, c_and_lower[0], b)
    factor = _square(factor, dtype, may_share=True)
    x = _sides(b, factor, may_share=overwrite_b)
    _core.cholesky_solve(runtime or default_runtime(), factor, bool(c_and_lower[1]), x)
    return x.reshape(b.shape)


def lu_factor(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    runtime: Runtime | None = None,
) -> tuple[_Array, NDArray[np.int32]]:
    """Both factors in one matrix, and the row that each row was swapped with; for `lu_solve`."""
    (a,), dtype = _inputs(check_finite, a)
    factors = _fortran(a, dtype, may_share=overwrite_a)
    swaps, zero_pivot = _core.lu(runtime or default_runtime(), factors)
    if zero_pivot is not None:
        _warn(f"the matrix is singular: pivot {zero_pivot + 1} is exactly zero", 1)
    return factors, np.array(swaps, np.int32)


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: Literal[0, 1, 2] = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
    *,
    runtime: Runtime | None = None,
) -> _Array:
    """Solves with the result of `lu_factor(a)`: for `a`, or by `trans` for its transpose or adjoint."""
    (factors, b), dtype = _inputs(check_finite, lu_and_piv[0], b)
    factors = _square(factors, dtype, may_share=True)
    x = _sides(b, factors, may_share=overwrite_b)
    swaps = np.asarray(lu_and_piv[1]).tolist()
    _core.lu_solve(runtime or default_runtime(), factors, swaps, trans, x)
    return x.reshape(b.shape)


def lu(
    a: ArrayLike,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
    *,
    runtime: Runtime | None = None,
) -> tuple[_Array, ...]:
    """`p, l, u` with `a = p @ l @ u`; or, with `permute_l`, `p @ l` and `u`.

    With `p_indices`, `p` is a vector, and `a = l[p] @ u`.
    """
    (a,), dtype = _inputs(check_finite, a)
    factors = _fortran(a, dtype, may_share=overwrite_a)
    swaps, _ = _core.lu(runtime or default_runtime(), factors)
    rows, steps = len(factors), min(factors.shape)
    left = np.tril(factors[:, :steps], -1)
    np.fill_diagonal(left, 1)
    right = np.triu(factors[:steps])
    sources = np.arange(rows)
    for row, other in enumerate(swaps):
        sources[row], sources[other] = sources[other], sources[row]
    places = np.argsort(sources).astype(np.int32)
    if permute_l:
        return left[places], right
    return places if p_indices else np.eye(rows, dtype=left.real.dtype)[places], left, right


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    cond: float | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
    *,
    runtime: Runtime | None = None,
) -> tuple[_Array, _Array, int, None]:
    """The `x` of least norm among those that minimise `|a @ x - b|`, the residues, the rank and `None`.

    It uses QR whatever the `lapack_driver`, and so finds no singular values, as SciPy's `"gelsy"` finds none.
    """
    if lapack_driver not in (None, "gelsd", "gelsy", "gelss"):
        raise ValueError(f"there is no lapack_driver {lapack_driver!r}")
    (a, b), dtype = _inputs(check_finite, a, b)
    matrix = _fortran(a, dtype, may_share=True)
    sides = _sides(b, matrix, may_share=True)
    rows, cols = matrix.shape
    x = np.zeros((cols, sides.shape[1]), dtype, order="F")
    tolerance = None if cond is None or cond < 0 else cond
    rank = 0
    if matrix.size:
        rank = _core.least_squares(runtime or default_runtime(), matrix, sides, tolerance, x)
    x = x.reshape((cols, *b.shape[1:]))
    residues = np.empty(0, x.real.dtype)
    if rows > cols == rank:
        residues = np.sum(np.abs(matrix @ x - b) ** 2, axis=0)
    return x, residues, rank, None
