"""Runs graphs of tasks over NumPy arrays, near their data.

A program opens a `Scope` of a `Runtime`, and submits tasks whose arguments say what they `read` and
`write`. The result is that of running the tasks in the order of their submission.
"""

from neardag._arrays import Arrays
from neardag._core import (
    Access,
    Cancelled,
    Error,
    Future,
    Grid,
    Marker,
    Projection,
    SharedArray,
    TaskError,
    __version__,
    commute,
    read,
    worker,
    write,
)
from neardag._report import Report
from neardag._runtime import Runtime, default_runtime
from neardag._scope import Recording, Scope

POINT = Marker.POINT
"""As an argument of a launch, this stands for the point's coordinates: one argument for each."""

ITERATION = Marker.ITERATION
"""As an argument, this stands for the number of the replayed iteration, or else for zero."""

__all__ = [
    "ITERATION",
    "POINT",
    "Access",
    "Arrays",
    "Cancelled",
    "Error",
    "Future",
    "Grid",
    "Projection",
    "Recording",
    "Report",
    "Runtime",
    "Scope",
    "SharedArray",
    "TaskError",
    "__version__",
    "commute",
    "default_runtime",
    "read",
    "worker",
    "write",
]
