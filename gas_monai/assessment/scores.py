"""An array of quality scores that knows its columns' names."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Scores(np.ndarray):
    """A row for each image. `scores["focus"]` is a column, and `scores[0].as_dict()` one image's scores by name.

    Rows keep the names. Anything else made from it is a plain array, since its columns may no longer be these.
    """

    columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: np.ndarray, columns: Sequence[str]) -> "Scores":
        scores = values.view(cls)
        scores.columns = tuple(columns)
        return scores

    def __getitem__(self, key: Any) -> Any:
        values = np.asarray(self)
        if isinstance(key, str):
            if key not in self.columns:
                raise KeyError(f"There is no score {key!r}, only {', '.join(self.columns)}.")
            return values[..., self.columns.index(key)][()]
        picks_rows = self.ndim == 2 and isinstance(key, int | np.integer | slice)
        return Scores.of(values[key], self.columns) if picks_rows else values[key]

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def as_dict(self) -> dict[str, Any]:
        """`pandas.DataFrame(scores.as_dict())` is a table of them."""
        return {name: self[name].tolist() for name in self.columns}

    def __repr__(self) -> str:
        if not self.columns:
            return repr(np.asarray(self))
        return "Scores(" + ", ".join(f"{n}={np.array2string(self[n], precision=3)}" for n in self.columns) + ")"

    __str__ = __repr__
