"""Where a tree keeps what, in its flat array of 32-bit words.

    header     the bounds of everything in six words, then the number of items
    nodes      one fewer than items, but at least one; the first is the root
    triangles  only for a mesh, in the caller's order

A node has a row of four words for each axis, with the lower and upper sides of its left child and
then of its right. Its last row has the two children, and the first and last leaf below it. A child
is a node's number, or `~item` for a leaf. A box that holds nothing is NaN, which no test accepts
and which `np.fmin` and `np.fmax` pass over.

A triangle has a row for each axis, with that coordinate of its three corners. The fourth word of
row `k` is the index of corner `k`, for refitting.
"""

from __future__ import annotations

import pyptx as px

BUILT = ...  # in place of a structure's items: its buffer has them already

ROW = 4  # words that one instruction loads
LINE = 32  # words that every size is a multiple of
HEADER = LINE
COUNT = 6  # the word of the header
NODE = 4 * ROW
LINKS = 3  # the row of a node
TRIANGLE = 3 * ROW
INDEX = 3  # the word of a triangle's row

# Each level of the tree tells its items apart by one more bit of their keys, or of their places.
MAX_DEPTH = 64 + 30


def node_count(items: int) -> int:
    return max(items - 1, 1)


def node_row(node: int, row: int) -> int:
    """The word where that row starts."""
    return HEADER + NODE * int(node) + ROW * row


def triangle_row(items: int, triangle: int, row: int) -> int:
    return node_row(node_count(int(items)), 0) + TRIANGLE * int(triangle) + ROW * row


def whole_lines(words: int) -> int:
    return (words + LINE - 1) // LINE * LINE


def item_count(words: px.Array) -> int:
    return int(words.view(px.i32)[COUNT])


def load_row(words: px.Array, start: int) -> tuple[float, float, float, float]:
    px.assume(start >= 0)
    a, b, c, d = px.load(words, start, ROW, aligned=True)
    return a, b, c, d


def load_links(words: px.Array, node: int) -> tuple[int, int, int, int]:
    px.assume(node >= 0)
    start = node_row(node, LINKS)
    left, right, first, last = px.load(words.view(px.i32), start, ROW, aligned=True)
    return left, right, first, last
