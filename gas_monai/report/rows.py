"""From rows of predictions to the arrays that statistics take."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gas_monai.errors import GasError
from gas_monai.stats.classification import Predictions
from gas_monai.tables.predictions import Prediction
from gas_monai.tables.table import label_key


def positive_last(classes: Sequence[str], positive: str | None = None) -> list[str]:
    """`classes` in their order, but with `positive` at the end; by default, of two, the one that ends in a plus."""
    if positive is None:
        return sorted(classes, key=lambda name: len(classes) == 2 and name.endswith("+"))
    if label_key(positive) not in map(label_key, classes):
        raise GasError(f"--positive is {positive!r}, but the classes are {', '.join(classes)}.")
    return sorted(classes, key=lambda name: label_key(name) == label_key(positive))


def reordered(rows: Sequence[Prediction], own: Sequence[str], classes: Sequence[str]) -> list[Prediction]:
    """Rows whose probabilities were in the order `own`, in the order and spelling of `classes`."""
    spelling = {label_key(name): name for name in classes}
    columns = [[label_key(name) for name in own].index(key) for key in spelling]
    return [
        replace(row, label=spelling[label_key(row.label)], probabilities=[row.probabilities[c] for c in columns])
        for row in rows
    ]


def as_arrays(classes: Sequence[str], rows: Sequence[Prediction]) -> Predictions:
    """Without the in-sample rows. A tie goes to the class that is first in the alphabet, whichever is positive."""
    rows = [row for row in rows if not row.in_sample]
    probabilities = np.array([row.probabilities for row in rows], float).reshape(-1, len(classes))
    alphabet = np.argsort([label_key(name) for name in classes])
    return Predictions(
        np.array([classes.index(row.label) for row in rows], int),
        probabilities,
        np.array([row.case_id for row in rows]),
        alphabet[probabilities[:, alphabet].argmax(1)],
    )


def cautions(rows: Sequence[Prediction]) -> dict[str, int]:
    """What a reader of the figures must be told. A slide counts once, in however many domains it was tested."""
    counted = [row for row in rows if not row.in_sample]
    return {
        "in_sample": len({row.slide_id for row in rows if row.in_sample}),
        "patients_the_generator_saw": len({row.case_id for row in counted if row.generator_saw}),
        "outside_experience": len({row.slide_id for row in counted if row.outside_experience}),
    }
