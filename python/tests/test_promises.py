"""The package's interface is as `promises/python.txt` lists it, so that no change goes unnoticed."""

import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import neardag
import neardag.dask
import neardag.linalg

LISTING = Path(__file__).parents[2] / "promises" / "python.txt"
PROTOCOLS = {"__enter__", "__exit__", "__getitem__", "__len__", "_repr_html_"}


def parameters(function: Any) -> str:
    """The signature without its annotations, whose text differs between versions of Python."""
    signature = inspect.signature(function)
    bare = [own.replace(annotation=own.empty) for own in signature.parameters.values()]
    return str(inspect.Signature(bare))


def lines(name: str, item: Any) -> Iterator[str]:
    if inspect.isroutine(item):
        yield name + parameters(item)
    elif inspect.isclass(item) and item.__module__.startswith("neardag"):
        ours = [base for base in item.__mro__ if base.__module__.startswith("neardag")]
        has_constructor = inspect.isfunction(vars(item).get("__init__"))
        yield f"class {name}{parameters(item) if has_constructor else ''}"
        for member in sorted({member for base in ours for member in vars(base)}):
            if member in PROTOCOLS:
                yield f"{name}.{member}"
            elif not member.startswith("_"):
                yield from lines(f"{name}.{member}", getattr(item, member))
    else:
        yield name


def test_the_interface_is_as_listed() -> None:
    now = [
        line
        for module in (neardag, neardag.linalg, neardag.dask)
        for name in module.__all__
        for line in lines(f"{module.__name__}.{name}", getattr(module, name))
    ]
    if "NEARDAG_BLESS" in os.environ:
        LISTING.write_text("\n".join(now) + "\n")
    assert now == LISTING.read_text().splitlines(), "see CONTRIBUTING.md"
