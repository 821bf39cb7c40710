"""Plainer forms of two operations, which take numba a quarter of a small twin's compiling time."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import pytensor.tensor as pt
from pytensor.graph import ancestors, rewrite_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.basic import Split
from pytensor.tensor.math import Dot


def quick_to_compile(outputs: Sequence[Any]) -> Any:
    """Return the same graphs with slices for splits and, if that spares BLAS, sums for products."""
    products = [v.owner for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, Dot)]
    rewrites = [_split_as_slices, _product_as_sum]
    if not all(map(_has_vector, products)):
        rewrites.remove(_product_as_sum)
    return rewrite_graph(list(outputs), include=[], custom_rewrite=in2out(*rewrites))


def _has_vector(product: Any) -> bool:
    return 1 in product.outputs[0].type.shape


@node_rewriter([Split])
def _split_as_slices(graph: Any, node: Any) -> list[Any]:
    (whole, sizes), leading = node.inputs, [slice(None)] * node.op.axis
    ends = accumulate((sizes[i] for i in range(len(node.outputs))), initial=0)
    return [
        pt.specify_shape(whole[*leading, start:end], part.type.shape)
        for (start, end), part in zip(pairwise(ends), node.outputs, strict=True)
    ]


@node_rewriter([Dot])
def _product_as_sum(graph: Any, node: Any) -> list[Any]:
    left, right = node.inputs
    if right.type.shape[1] != 1:
        return [(left.T * right).sum(0, keepdims=True)]
    if left.owner and getattr(left.owner.op, "is_matrix_transpose", False):  # go along its rows
        return [(left.owner.inputs[0] * right).sum(0, keepdims=True).T]
    return [(left * right.T).sum(1, keepdims=True)]
