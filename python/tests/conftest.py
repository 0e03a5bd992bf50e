import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import neardag

MPIRUN = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo"
MPI_ON_LOOPBACK = "--mca btl self,vader"


@pytest.fixture(scope="session")
def rt() -> Iterator[neardag.Runtime]:
    with neardag.Runtime(workers=3) as runtime:
        yield runtime


@pytest.fixture
def run(tmp_path: Path) -> Callable[..., subprocess.CompletedProcess[str]]:
    """Runs a program in a process of its own, or on so many `ranks`."""

    def run(source: str, ranks: int = 0, status: int = 0) -> subprocess.CompletedProcess[str]:
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        launcher = f"{MPIRUN} {MPI_ON_LOOPBACK} -n {ranks}".split() if ranks else []
        done = subprocess.run(
            [*launcher, sys.executable, "program.py"],
            cwd=tmp_path,
            env={**os.environ, "UCX_NET_DEVICES": "lo"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
