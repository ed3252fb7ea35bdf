"""Continuations of one prefix as a token trie, in which shared tokens are computed once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

ROOT = -1


class Trie:
    """Nodes are indexed in insertion order, so a parent always precedes its children."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self._parents: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def copy(self) -> Trie:
        """Return a trie that can be extended without changing this one."""
        duplicate = Trie()
        vars(duplicate).update({name: value.copy() for name, value in vars(self).items()})
        return duplicate

    def add_path(self, path: Sequence[int], node: int = ROOT) -> int:
        """Insert `path` below `node`, and return the node at its end."""
        for token in path:
            parent, node = node, self._children.setdefault((node, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.depths.append(0 if parent == ROOT else self.depths[parent] + 1)
                self._parents.append(parent)
        return node

    def pad(self, length: int) -> None:
        """Append nodes that no path reaches, up to `length`, so that a batch's tries are equally long."""
        count = length - len(self)
        self.tokens += [0] * count
        self.depths += [0] * count
        self._parents += [ROOT] * count

    def get_lineages(self, nodes: np.ndarray, width: int) -> np.ndarray:
        """Return each node and its ancestors along a new last axis, repeating the topmost up to `width`."""
        parents = np.array(self._parents)
        parents = np.where(parents == ROOT, np.arange(len(self)), parents)
        generations = [nodes]
        for _ in range(width - 1):
            generations.append(parents[generations[-1]])
        return np.stack(generations, axis=-1)
