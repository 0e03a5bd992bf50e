"""Shared scopes, under mpirun."""

from typing import Any

import pytest

STENCIL = """
    import numpy as np, neardag
    from neardag import read, write

    def smooth(left, own, right, out):
        assert not own.flags.writeable
        out[:] = own + left[-1] + right[0]

    def check(rt):
        kept = []
        with rt.scope(shared=True) as s:
            rows = s.arrays("rows", owner=lambda key: key[1] % s.size, shape=(4, 2), dtype=int)
            sums = s.arrays("sums", owner=lambda key: s.size - 1, shape=2, dtype=int)
            start = np.arange(48).reshape(6, 4, 2)
            own = {i: start[i].copy() for i in range(s.rank, 6, s.size)}
            for i in own:
                rows.lend((0, i), own[i])
            for i in range(6):
                left, right = rows[0, (i - 1) % 6][-1:], rows[0, (i + 1) % 6][:1]
                s.submit(smooth, left, rows[0, i], right, write(rows[1, i]))
            old, new = (s.grid([rows[step, i] for i in range(6)]) for step in (1, 0))
            with s.record() as step:
                s.launch(smooth, old.wrapped(-1), old.read(), old.wrapped(1), new.write())
            s.replay(step, 2)
            s.submit(np.negative, rows[0, 1], out=write(rows[0, 0]), rank=s.size - 1)
            s.submit(kept.append, rows[0, 1], rank=0)
            total = s.reduction(sums[0])
            for i in range(6):
                s.submit(lambda row, into: np.add(into, row.sum(0), out=into), rows[0, i], total, rank=i % s.size)
            fetched = s.fetch(sums[0])
        for _ in range(2):
            start = start + np.roll(start, 1, 0)[:, -1:] + np.roll(start, -1, 0)[:, :1]
        start[0] = -start[1]
        assert all((own[i] == start[i]).all() and rows.local[0, i] is own[i] for i in own)
        assert (fetched.result() == start.sum((0, 1))).all()
        assert len(kept) == (s.rank == 0) and all((row == start[1]).all() for row in kept)
        print(f"right on {s.size}\\n", end="")
"""


@pytest.mark.parametrize("ranks", [0, 3])
def test_collections_give_numpys_result(run: Any, ranks: int) -> None:
    done = run(STENCIL + "\n    check(neardag.Runtime(1))", ranks)
    assert done.stdout.splitlines() == [f"right on {max(ranks, 1)}"] * max(ranks, 1)


def test_a_communicator_gives_the_ranks(run: Any) -> None:
    source = """
    from mpi4py import MPI
    check(neardag.Runtime(1, comm=MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank == 1)))
    """
    lines = sorted(run(STENCIL + source, 3).stdout.splitlines())
    assert lines == ["right on 1", "right on 2", "right on 2"]


def test_an_exception_on_one_rank_reaches_all(run: Any) -> None:
    source = """
        import numpy as np, neardag, pytest

        rt = neardag.Runtime(1)
        with pytest.raises(ZeroDivisionError if rt.rank == 1 else neardag.Error) as caught:
            with rt.scope(shared=True) as s:
                cells = s.arrays("cells", owner=lambda key: key, shape=1)
                with pytest.raises(ValueError, match="belongs to a shared array"):
                    cells[s.rank]
                    s.submit(len, cells.local[s.rank])
                with pytest.raises(ValueError, match="can only be read"):
                    neardag.write(cells[0][:1])
                s.submit(lambda cell: 1 / 0, neardag.write(cells[1]), name="invert")
                s.fetch(cells[1]).result()
        assert "division by zero" in str(caught.value), caught.value
        print("told\\n", end="")
    """
    assert run(source, 2).stdout == "told\n" * 2


def test_errors_name_the_collection_and_the_programs_own_line(run: Any) -> None:
    source = """
        import numpy as np, neardag, pytest

        rt = neardag.Runtime(1)
        with pytest.raises(neardag.Error) as caught:
            with rt.scope(shared=True) as s:
                cells = s.arrays("cells", owner=lambda key: key, shape=1)
                with pytest.raises(ValueError, match=r"cells\\[.\\] must have .* shape \\(2,\\)"):
                    cells.lend(s.rank, np.zeros(2))
                if s.rank == 0:
                    s.fetch(cells[1]).result()
        assert "fetch" in str(caught.value) and "_scope.py" not in str(caught.value), caught.value
        print("told\\n", end="")
    """
    assert run(source, 2).stdout == "told\n" * 2
