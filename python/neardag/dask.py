"""A scheduler for Dask: `collection.compute(scheduler=neardag.dask.get)`."""

from collections.abc import Hashable, Mapping
from operator import itemgetter
from typing import Any

from dask._task_spec import GraphNode, convert_legacy_graph
from dask.core import flatten
from dask.local import get_sync
from dask.utils import ensure_dict, key_split

from neardag._core import Future, worker
from neardag._runtime import Runtime, default_runtime

__all__ = ["get"]

_Graph = Mapping[Hashable, GraphNode]
_first = itemgetter(0)


def get(dsk: Any, keys: Any, *, runtime: Runtime | None = None, **ignored: object) -> Any:
    """Computes the keys of a graph, as Dask's threaded scheduler does. A result is freed after its last use."""
    if worker() is not None:
        # A task that computes keeps its worker, so it could wait for ever for another.
        return get_sync(dsk, keys)
    graph = convert_legacy_graph(
        ensure_dict(dsk if isinstance(dsk, Mapping) else dsk.__dask_graph__())
    )
    wanted = list(flatten(keys)) if isinstance(keys, list) else [keys]  # type: ignore[no-untyped-call]
    nodes, inputs, places = _depth_first(graph, wanted)
    last_use = {used: place for place, own in enumerate(inputs) for used in own}
    last_use.update((places[key], len(nodes)) for key in wanted)
    futures: dict[int, Future[tuple[Any]]] = {}
    runtime = runtime or default_runtime()
    with runtime.scope() as scope:
        for place, node in enumerate(nodes):
            given = [
                futures.pop(used) if last_use[used] == place else futures[used]
                for used in inputs[place]
            ]
            name = key_split(node.key) if runtime._is_traced else None
            # Earlier tasks go first, so that results are used up before more are made.
            futures[place] = scope.submit(_compute, node, *given, name=name, priority=-place)
    return _results(keys, {key: futures[places[key]].result()[0] for key in wanted})


def _compute(node: GraphNode, *inputs: tuple[Any]) -> tuple[Any]:
    """Each result is in a tuple, since Dask's tasks expect arrays that are not read-only."""
    try:
        return (node(dict(zip(node.dependencies, map(_first, inputs), strict=False))),)
    except BaseException as failure:
        failure.add_note(f"in Dask's task {node.key!r}")
        raise


def _depth_first(
    graph: _Graph, wanted: list[Hashable]
) -> tuple[list[GraphNode], list[list[int]], dict[Hashable, int]]:
    """The nodes that are needed, each after its dependencies; the places of those; and each key's place."""
    nodes: list[GraphNode] = []
    inputs: list[list[int]] = []
    places: dict[Hashable, int] = {}
    entered: set[Hashable] = set()
    stack = wanted[::-1]
    while stack:
        key = stack[-1]
        if key in places:
            stack.pop()
            continue
        node = graph.get(key)
        if node is None:
            raise KeyError(f"the graph has no task for {key!r}")
        known = [places.get(dependency, -1) for dependency in node.dependencies]
        if -1 not in known:
            places[stack.pop()] = len(nodes)
            nodes.append(node)
            inputs.append(known)
        elif key in entered:
            raise RuntimeError(f"the graph has a cycle through {key!r}")
        else:
            entered.add(key)
            stack.extend(node.dependencies)
    return nodes, inputs, places


def _results(keys: Any, values: Mapping[Hashable, Any]) -> Any:
    return tuple(_results(own, values) for own in keys) if isinstance(keys, list) else values[keys]
