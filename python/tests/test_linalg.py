"""`neardag.linalg` beside `scipy.linalg`."""

from typing import Any

import numpy as np
import pytest
import scipy.linalg

import neardag
import neardag.linalg

MODULES = (neardag.linalg, scipy.linalg)


def sample(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    parts = np.random.default_rng(sum(shape)).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if dtype in "FD" else parts[0]).astype(dtype)


def compare(name: str, *arguments: Any, results: int = 9, **options: Any) -> None:
    before = [np.copy(own) for own in arguments if isinstance(own, np.ndarray)]
    found = [getattr(own, name)(*arguments, **options) for own in MODULES]
    ours, theirs = (own[:results] if isinstance(own, tuple) else [own] for own in found)
    for own, other in zip(map(np.asarray, ours), map(np.asarray, theirs), strict=True):
        assert (own.shape, own.dtype.kind) == (other.shape, other.dtype.kind)
        assert own.dtype == other.dtype or own.dtype.kind == "i"
        tolerance = np.finfo(own.dtype).eps ** 0.5 * 3 if own.dtype.kind in "fc" else 0
        assert np.abs(own - other).max(initial=0) <= tolerance * np.abs(other).max(initial=0)
    np.testing.assert_equal([own for own in arguments if isinstance(own, np.ndarray)], before)


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("order", [1, 70])
def test_square_matrices(dtype: str, order: int) -> None:
    a = sample((order, order), dtype) + 4 * np.eye(order, dtype=dtype)
    positive = a @ a.conj().T + np.eye(order, dtype=dtype)
    for b in (sample((order,), dtype), sample((order, 3), dtype)):
        compare("solve", a, b)
        compare("solve", a.real, b.real, transposed=True)
        for lower, half in [(True, np.tril(positive)), (False, np.triu(positive))]:
            for structure in ("pos", "hermitian", "sym"):
                compare("solve", half, b, lower=lower, assume_a=structure)
            compare("inv", half, lower=lower, assume_a="her")
            compare("cholesky", half, lower=lower)
            compare("cho_solve", neardag.linalg.cho_factor(half, lower), b)
        for trans in range(3):
            compare("lu_solve", scipy.linalg.lu_factor(a), b, trans)
    compare("inv", a)
    compare("lu_factor", np.asfortranarray(a))


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("shape", [(50, 20), (20, 50)])
def test_oblong_matrices(dtype: str, shape: tuple[int, int]) -> None:
    a = sample(shape, dtype)
    for options in [{}, {"permute_l": True}, {"p_indices": True}]:
        compare("lu", a, **options)
    for b in (sample(shape[:1], dtype), sample((shape[0], 2), dtype)):
        compare("lstsq", a, b, results=1)
        # The type of the residues differs between SciPy's releases.
        for own, other in zip(*(own.lstsq(a, b)[1:3] for own in MODULES), strict=True):
            np.testing.assert_allclose(own, other, rtol=1e-3)
        compare("lstsq", a[:, :5] @ a[:5], b, cond=1e-4, results=1)
    assert neardag.linalg.lstsq(a[:, :5] @ a[:5], b, cond=1e-4)[2] == 5


def test_lists_integers_empty_matrices_and_overwriting(rt: neardag.Runtime) -> None:
    neardag.default_runtime().close()
    compare("solve", 2.0, 4.0)
    compare("solve", [[2, 1], [1, 3]], [1, 2])
    compare("solve", np.eye(2, dtype="f"), np.array([1j, 2]))
    for name in ("inv", "cholesky", "lu_factor"):
        compare(name, np.zeros((0, 0)))
    compare("solve", np.eye(2), np.zeros((2, 0)))
    a = np.asfortranarray([[4.0, 0], [0, 9]])
    assert neardag.linalg.cholesky(a, overwrite_a=True, runtime=rt) is a
    with rt.scope() as s:
        assert s.submit(neardag.linalg.inv, a, runtime=rt).result()[0, 0] == 0.5


def test_bad_matrices_raise_or_warn_as_in_scipy() -> None:
    for name, arguments, kind, cause in [
        ("solve", (np.ones((2, 2)), [1, 2]), np.linalg.LinAlgError, "singular"),
        ("inv", (np.zeros((2, 2)),), np.linalg.LinAlgError, "singular"),
        ("cholesky", (-np.eye(2),), np.linalg.LinAlgError, "not positive definite"),
        ("solve", (np.eye(2), [1, np.nan]), ValueError, "NaN"),
        ("solve", (np.eye(2), [1, 2, 3]), ValueError, "do not fit"),
        ("inv", (np.ones((2, 3)),), ValueError, "square"),
        ("inv", (np.ones((2, 2, 2)),), ValueError, "expected a matrix"),
    ]:
        with pytest.raises(kind, match=cause):
            getattr(neardag.linalg, name)(*arguments)
    hilbert = scipy.linalg.hilbert(14)
    for name, arguments in [
        ("solve", (hilbert, np.ones(14))),
        ("inv", (hilbert,)),
        ("lu_factor", (np.ones((2, 2)),)),
    ]:
        with pytest.warns(scipy.linalg.LinAlgWarning) as caught:
            getattr(neardag.linalg, name)(*arguments)
        assert caught[0].filename == __file__
