"""Makes the oneDNN ops of a frozen TorchScript model visible to the profiler.

`optimize_for_inference` turns convolutions into instructions of TorchScript's own, which bypass the dispatcher and so
leave no event. During a capture, a copy of the graph runs that reaches the same kernels through the dispatcher.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch

from ridgeline.capture.internals.compiler import ScriptMethod, function_from_graph, never_compiled, rewrite_graph
from ridgeline.capture.internals.profiling import Mark

CONVOLUTION = "prim::mkldnn_convolution"
UNSEEN = "prim::MKLDNN"  # activations and norms with no twin in the dispatcher, which can only be named
PATTERN = """
graph(%x, %weight, %bias, %stride, %padding, %dilation, %groups):
    %y = {}(%x, %weight, %bias, {}, %dilation, %groups)
    return (%y)"""


def _kinds(block: Any) -> Iterator[str]:
    for node in block.nodes():
        yield node.kind()
        for inner in node.blocks():
            yield from _kinds(inner)


def _twin(method: Any) -> tuple[Any, list[str]]:
    kinds = set(_kinds(method.graph))
    unseen = sorted(kind for kind in kinds if kind.startswith(UNSEEN))
    if CONVOLUTION not in kinds:
        return None, unseen
    graph = method.graph.copy()
    rewrite_graph(
        PATTERN.format(CONVOLUTION, "%stride, %padding"),
        PATTERN.format("aten::mkldnn_convolution", "%padding, %stride"),
        graph,
    )
    return function_from_graph(method.name, graph), unseen


_twins: WeakKeyDictionary[Any, tuple[Any, list[str]]] = WeakKeyDictionary()


@contextmanager
def visible() -> Iterator[None]:
    original = ScriptMethod.__call__

    @never_compiled
    def call(method: Any, *args: Any, **kwargs: Any) -> Any:
        if method not in _twins:
            _twins[method] = _twin(method)
        twin, unseen = _twins[method]
        for name in unseen:
            with Mark(name):
                pass
        if twin is None:
            return original(method, *args, **kwargs)
        rest = [kwargs.get(a.name, a.default_value) for a in method.schema.arguments[1 + len(args) :]]
        with torch.no_grad():  # the instruction skips autograd too
            return twin(method.owner, *args, *rest)

    with patch.object(ScriptMethod, "__call__", call):
        yield
