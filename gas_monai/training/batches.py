"""An epoch of batches whose order follows from the seed and the epoch, shared out among processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


class ShuffledBatches:
    """`fetch` turns indices into a batch. With `weights`, items are drawn that often, as nearly as can be."""

    def __init__(
        self,
        fetch: Callable[[list[int]], Any],
        count: int,
        batch_size: int,
        weights: Sequence[float] | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self._fetch, self._count, self._weights, self._seed = fetch, count, weights, seed
        self._rank, self._world_size, self._epoch = rank, world_size, 1
        self._steps = -(-count // (batch_size * world_size))

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Any]:
        rng = np.random.default_rng([self._seed, self._epoch])
        order = rng.permutation(self._count)
        if self._weights is not None:
            edges = np.cumsum(np.asarray(self._weights)[order])
            marks = (np.arange(self._count) + rng.random()) / self._count * edges[-1]
            order = rng.permutation(order[np.searchsorted(edges, marks)])
        # Every process must take the same number of steps.
        order = np.resize(order, -(-self._count // self._world_size) * self._world_size)
        for indices in np.array_split(order[self._rank :: self._world_size], self._steps):
            yield self._fetch(indices.tolist())
