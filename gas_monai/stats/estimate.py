"""A figure with its 95% interval."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """Any part is None where the data cannot give it."""

    value: float | None
    low: float | None = None
    high: float | None = None
