"""The shipped quality model and 0.1.0's on real images of test patients, against the model-made labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.measure import Figure
from benchmarks.quality_data import CRITERIA, write_manifest
from gas_monai import api
from gas_monai.assessment.scorer import POOR_BELOW, QualityScorer
from gas_monai.tables.manifest import Entry, read_manifest

RELEASED_WEIGHTS = Path(__file__).parents[1] / "tests/released/quality"


def called_poor(scorer: QualityScorer, entries: Sequence[Entry]) -> np.ndarray:
    """(entries, scorer.columns)"""
    rows = [scorer.score(np.array(Image.open(entry.file).convert("RGB")), entry.mpp) for entry in entries]
    return np.concatenate(rows) < POOR_BELOW


def _count(is_poor: np.ndarray) -> dict[str, float]:
    return {"poor": int(is_poor.sum()), "of": len(is_poor), "share": float(is_poor.mean())}


def run(data: Path, work: Path) -> Iterator[Figure]:
    entries = [entry for entry in read_manifest(write_manifest(data, work / "quality")) if entry.split == "test"]
    frozen, ffpe = ([entry for entry in entries if entry.domain == domain] for domain in ("frozen", "ffpe"))
    cores = [Entry(path.stem, path.stem, path, mpp=0.65) for path in sorted((data / "lung-cores").rglob("*.jpg"))]
    for name, weights in (("shipped", None), ("0.1.0", RELEASED_WEIGHTS)):
        scorer = api.load_scorer(weights)
        is_poor, cohorts = called_poor(scorer, frozen), np.array([entry.cohort for entry in frozen])
        for column, criterion in enumerate(CRITERIA):
            for grade in ("poor", "good"):
                if (has_grade := np.array([entry.cells[criterion] == grade for entry in frozen])).any():
                    groups = {"all": has_grade} | {c: has_grade & (cohorts == c) for c in np.unique(cohorts[has_grade])}
                    counts = {group: _count(is_poor[members, column]) for group, members in groups.items()}
                    yield f"{name}: frozen tiles labelled {grade} for {criterion}", counts
        for title, good in (("good FFPE", ffpe), ("lung cores", cores)):
            yield f"{name}: {title}", dict(zip(scorer.columns, map(_count, called_poor(scorer, good).T), strict=True))
        pair = (np.array(Image.open(data / f"focus/{kind}.png").convert("RGB")) for kind in ("sharp", "blurred"))
        yield f"{name}: the sharp patch and the blurred one", scorer.score(pair).as_dict()
