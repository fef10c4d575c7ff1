"""Agreement between readers who each gave a yes or a no to the same items."""

import numpy as np


def agreement(votes: np.ndarray) -> dict[str, float | None]:
    """For (readers, items): the share of pairs of readers who agree, and Fleiss' kappa, None if all votes are alike."""
    readers, yes = len(votes), votes.sum(0)
    observed = float(np.mean(1 - 2 * yes * (readers - yes) / (readers * (readers - 1))))
    by_chance = float(votes.mean() ** 2 + (1 - votes.mean()) ** 2)
    return {"observed": observed, "kappa": (observed - by_chance) / (1 - by_chance) if by_chance < 1 else None}
