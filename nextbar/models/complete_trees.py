"""Sends rows down shallow decision trees. Testing every node, with a bit a row, is quicker than walking down.

A tree's nodes are stored level by level, with none left out. Node `n` of a level of `w` nodes has the children `n` and
`n + w` in the next level. A node that is not split sends all its rows left.
"""

from collections.abc import Iterator, Sequence

import numpy as np

DEEPEST = 8  # so that a leaf's number fits in a byte
_TREES_AT_ONCE = 50


def leaves_reached(
    features: np.ndarray, edges: Sequence[np.ndarray], split_features: np.ndarray, split_edges: np.ndarray
) -> Iterator[np.ndarray]:
    """For each tree, the number of each row's leaf.

    `edges` holds each feature's thresholds. `split_features` and `split_edges` are trees × nodes: a row goes right if
    that feature is above its threshold at that position. A position past the feature's last means no split.
    """
    count, depth = len(features), split_features.shape[1].bit_length()
    most_edges = max(int(split_edges.max()) + 1, *map(len, edges))
    is_above = np.zeros((features.shape[1], most_edges, -(-count // 8)), np.uint8)
    for own, values, cuts in zip(is_above, np.ascontiguousarray(features.T, np.float32), edges, strict=True):
        own[: len(cuts)] = np.packbits(values > cuts[:, None], axis=1)
    for first in range(0, len(split_features), _TREES_AT_ONCE):
        trees, turns = slice(first, first + _TREES_AT_ONCE), list[np.ndarray]()
        leaves = np.zeros((len(split_features[trees]), count), np.uint8)
        for level in range(depth):
            nodes = slice(2**level - 1, 2 ** (level + 1) - 1)
            goes_right = is_above[split_features[trees, nodes].T, split_edges[trees, nodes].T]
            # Each earlier turn rules out half of the level's nodes.
            for went_right in reversed(turns):
                goes_right, of_right = goes_right[: len(goes_right) // 2], goes_right[len(goes_right) // 2 :]
                of_right ^= goes_right
                of_right &= went_right
                goes_right ^= of_right
            turns.append(goes_right[0])
            leaves += np.unpackbits(turns[-1], axis=1, count=count) * np.uint8(2**level)
        yield from leaves
