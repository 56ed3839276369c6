"""The launches that make a tree over boxes, and that fit it to them.

The tree is the binary radix tree of the boxes' sorted keys, in which every node is found on its
own (Karras, 2012). A node's leaves are a run of that order, so its box comes from a pyramid.
"""

from __future__ import annotations

import math

import numpy as np

import pyptx as px
from pyptx.spatial import layout, pyramid
from pyptx.spatial.ordering import checked_box, longest, sorted_keys
from pyptx.spatial.shapes import Corners


def _shared_bits(keys: px.Array, i: int, j: int) -> int:
    """How many leading bits two leaves have in common. Their places tell equal keys apart."""
    if not 0 <= j < len(keys):
        return -1
    if different := keys[i] ^ keys[j]:
        return int(px.clz(different))
    return 64 + int(px.clz(px.u32(i ^ j)))


@px.kernel(wraparound=False)
def _link(keys: px.Array, order: px.Array, words: px.Array) -> None:
    """Leaf `i` is one end of the run of node `i`, which lies towards its closer neighbour."""
    if (i := px.global_idx.x) < len(keys) - 1:
        before, after = _shared_bits(keys, i, i - 1), _shared_bits(keys, i, i + 1)
        step = 1 if after > before else -1

        def last_sharing_more(bits: int) -> int:
            return i + step * longest(lambda k: _shared_bits(keys, i, i + step * k) > bits)

        other_end = last_sharing_more(min(before, after))
        split = last_sharing_more(_shared_bits(keys, i, other_end)) + min(step, 0)
        first, last = min(i, other_end), max(i, other_end)
        left = ~order[split] if split == first else split
        right = ~order[split + 1] if split + 1 == last else split + 1
        px.store(words.view(px.i32), layout.node_row(i, layout.LINKS), (left, right, first, last))


@px.kernel(wraparound=False)
def _list_leaves(boxes: px.Array, words: px.Array, leaves: px.Array) -> None:
    if (node := px.global_idx.x) < len(boxes) - 1:
        left, right, first, last = layout.load_links(words, node)
        if left < 0:
            leaves[first] = checked_box(boxes, ~left)
        if right < 0:
            leaves[last] = checked_box(boxes, ~right)


def _store_children(words: px.Array, node: int, left: Corners, right: Corners) -> None:
    for axis in px.unroll(range(3)):
        px.store(words, layout.node_row(node, axis), (*left[:, axis], *right[:, axis]))


def _store_header(words: px.Array, count: int, box: Corners) -> None:
    words[: layout.HEADER] = 0
    px.store(words, 0, (*np.fmin(box[0], math.inf), *np.fmax(box[1], -math.inf)))
    words.view(px.i32)[layout.COUNT] = count


@px.kernel(wraparound=False)
def _fit_nodes(leaves: px.Array, count: int, words: px.Array) -> None:
    if (node := px.global_idx.x) < count - 1:
        left, _, first, last = layout.load_links(words, node)
        split = (first if left < 0 else left) + 1
        left_box = pyramid.bounds(leaves, count, first, split)
        _store_children(words, node, left_box, pyramid.bounds(leaves, count, split, last + 1))
        if node == 0:
            _store_header(words, count, leaves[len(leaves) - 1].copy())


@px.kernel
def _make_stump(boxes: px.Array, words: px.Array) -> None:
    """With fewer than two boxes, the root has children that hold nothing."""
    box = checked_box(boxes, 0) if len(boxes) else pyramid.no_box()
    _store_children(words, 0, box, pyramid.no_box())
    px.store(words.view(px.i32), layout.node_row(0, layout.LINKS), (~0, ~0, 0, 0))
    _store_header(words, len(boxes), box)


def link(boxes: px.Array, words: px.Array) -> None:
    """Choose the tree. It has no boxes until `fit`."""
    if (count := boxes.shape[0]) > 1:
        _link.over(count - 1)(*sorted_keys(boxes), words)


def fit(boxes: px.Array, words: px.Array) -> None:
    if (count := boxes.shape[0]) < 2:
        _make_stump[1, 1](boxes, words)
        return
    leaves = pyramid.empty(count)
    _list_leaves.over(count - 1)(boxes, words, leaves)
    pyramid.complete(leaves, count)
    _fit_nodes.over(count - 1)(leaves, count, words)
