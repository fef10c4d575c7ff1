"""The report of `gas experiment`: each domain beside the others, for every centre."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.report.classifier import caution_lines, log_cautions, summarise
from gas_monai.report.page import format_figure, format_p, write_page, write_results
from gas_monai.report.plots import curves_picture
from gas_monai.report.rows import as_arrays, cautions
from gas_monai.stats.classification import Predictions, compare_metrics, point_metrics
from gas_monai.stats.thresholds import best_threshold, calibration
from gas_monai.tables.predictions import Prediction

TITLES = {"frozen": "Frozen", "generated": "Generated", "ffpe": "FFPE", "": "Slides"}
TEST, FOLDS = "test", "cross-validation"
_MOST_WRONG = 8

log = logging.getLogger(__name__)


def report_paths(folder: Path) -> list[Path]:
    return [folder / "experiment.html", folder / "experiment.json"]


class Experiment:
    """`rows` with a fold were predicted by that fold's model, and those without are the test split's.

    `arms` gives the domain that each classifier trained on, with the domains that it predicted.
    """

    def __init__(
        self, classes: Sequence[str], rows: Sequence[Prediction], arms: Mapping[str, Sequence[str]], by_cohort: bool
    ) -> None:
        self._classes, self._cautions, self._by_cohort = classes, cautions(rows), by_cohort
        self._rows = [row for row in rows if not row.in_sample]
        self._trained_on = {domain: own for own, tested in arms.items() for domain in tested}
        self._domains = [domain for domain in TITLES if any(row.domain == domain for row in self._rows)]
        places = {(row.domain, row.fold) for row in self._rows} | {(domain, "") for domain in self._domains}
        self._thresholds = {place: self._threshold(*place) for place in places} if len(classes) == 2 else {}

    def _threshold(self, domain: str, fold: str) -> tuple[float, str]:
        """From the other folds' held-out predictions: in this domain, or if they lack a class, in the training one."""
        for source in (domain, self._trained_on[domain]):
            rows = [row for row in self._rows if row.domain == source and row.fold not in ("", fold)]
            if len({row.label for row in rows}) == 2:
                break
        return best_threshold(as_arrays(self._classes, rows)), source

    def _arrays(self, units: Sequence[Sequence[Prediction]]) -> Predictions:
        """A unit is one slide, or one patient's slides, which are averaged."""
        means = [
            replace(rows[0], probabilities=np.mean([row.probabilities for row in rows], 0).tolist()) for rows in units
        ]
        arrays = as_arrays(self._classes, means)
        if not self._thresholds:
            return arrays
        limits = [np.mean([self._thresholds[row.domain, row.fold][0] for row in rows]) for rows in units]
        return replace(arrays, decisions=(arrays.probabilities[:, 1] > limits).astype(int))

    def _groups(self) -> Iterator[tuple[str, str | None, list[Prediction]]]:
        for part in (TEST, FOLDS):
            rows = [row for row in self._rows if bool(row.fold) == (part == FOLDS)]
            cohorts = sorted({row.cohort for row in rows})
            if rows:
                yield part, (cohorts[0] or None) if len(cohorts) == 1 else None, rows
            for cohort in cohorts if len(cohorts) > 1 else ():
                yield part, cohort or "(no cohort)", [row for row in rows if row.cohort == cohort]

    def _describe(self, rows: Sequence[Prediction]) -> tuple[dict[str, Any], np.ndarray]:
        by_domain = {domain: own for domain in self._domains if (own := [row for row in rows if row.domain == domain])}
        sets = {domain: self._arrays([[row] for row in own]) for domain, own in by_domain.items()}
        curves = {domain: calibration(own) for domain, own in sets.items()}
        domains = {
            domain: {
                **summarise(own),
                "brier": curves[domain].brier,
                "mean_auroc_over_folds": _mean_over_folds(own, by_domain[domain]),
                "outside_experience": sum(row.outside_experience for row in by_domain[domain]),
            }
            for domain, own in sets.items()
        }
        pairs = (self._paired(first, second, by_domain) for first, second in combinations(by_domain, 2))
        picture = curves_picture({TITLES[domain]: (sets[domain], curves[domain]) for domain in sets}, self._classes)
        return {"domains": domains, "differences": [pair for pair in pairs if pair]}, picture

    def _paired(self, first: str, second: str, rows: Mapping[str, Sequence[Prediction]]) -> dict[str, Any] | None:
        """A generated slide is paired with its frozen one. An FFPE slide is another cut, and is paired by patient."""
        unit = "patients" if "ffpe" in (first, second) else "slides"
        one, two = (_by_unit(rows[domain], unit) for domain in (first, second))
        if not (shared := sorted(one.keys() & two.keys())):
            return None
        before, after = (self._arrays([side[key] for key in shared]) for side in (one, two))
        changes = compare_metrics(before, after)
        figures = {name: {"estimate": estimate, "p": p} for name, (estimate, p) in changes.items()}
        return {"first": first, "second": second, "unit": unit, "pairs": len(shared), **figures}

    def _most_wrong(self, part: str) -> list[dict[str, Any]]:
        """Wrongly called slides, by how little probability their true class got in any domain."""
        rows = [row for row in self._rows if bool(row.fold) == (part == FOLDS)]
        arrays, slides = self._arrays([[row] for row in rows]), defaultdict[tuple[str, str], dict[str, Any]](dict)
        for row, label, decided in zip(rows, arrays.labels, arrays.decided, strict=True):
            found = {"true_class": row.probabilities[label], "called": self._classes[decided]}
            slide = slides[row.slide_id, row.case_id]
            slide |= {"slide_id": row.slide_id, "case_id": row.case_id, "cohort": row.cohort, "label": row.label}
            slide.setdefault("domains", {})[row.domain] = found | {"outside_experience": row.outside_experience}
        wrong = [own for own in slides.values() if any(d["called"] != own["label"] for d in own["domains"].values())]
        return sorted(wrong, key=lambda own: min(d["true_class"] for d in own["domains"].values()))[:_MOST_WRONG]

    def write(
        self, folder: Path, thumbnail: Callable[[str, str], np.ndarray | None], origin: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Writes the page and its figures as JSON, and returns the latter. `thumbnail` shows a slide in a domain."""
        described = [(part, cohort, *self._describe(rows)) for part, cohort, rows in self._groups()]
        wrong = {part: self._most_wrong(part) for part in dict.fromkeys(part for part, *_ in described)}
        results: dict[str, Any] = {
            "format": 1,
            "classes": list(self._classes),
            "positive_class": self._classes[1] if self._thresholds else None,
            "encoder": origin.get("encoder"),
            "trained_on": {domain: self._trained_on[domain] for domain in self._domains},
            "folds": len({row.fold for row in self._rows} - {""}),
            "fold_by_cohort": self._by_cohort,
            "thresholds": {
                domain: dict(zip(("value", "chosen_on"), self._thresholds[domain, ""], strict=True))
                for domain in (self._domains if self._thresholds else ())
            },
            **self._cautions,
            "groups": [{"part": part, "cohort": cohort, **figures} for part, cohort, figures, _ in described],
            "most_wrong": wrong,
        }
        shown = {
            "pictures": [picture for *_, picture in described],
            "thumbnails": {
                part: [thumbnail(case["slide_id"], min(case["domains"], key=list(TITLES).index)) for case in cases]
                for part, cases in wrong.items()
            },
        }
        page, table = report_paths(folder)
        title = " against ".join(self._classes)
        write_page(
            page, "experiment.html", title=title, titles=TITLES, cautions=caution_lines(results), **shown, **results
        )
        write_results(table, results)
        _print(results)
        log.info("%s: the report.", page)
        return results


def _by_unit(rows: Sequence[Prediction], unit: str) -> dict[tuple[str, str], list[Prediction]]:
    units = defaultdict(list)
    for row in rows:
        units[row.slide_id if unit == "slides" else row.case_id, row.label].append(row)
    return units


def _mean_over_folds(predictions: Predictions, rows: Sequence[Prediction]) -> float | None:
    folds = np.array([row.fold for row in rows])
    areas = [point_metrics(predictions.subset(folds == fold))["auroc"] for fold in np.unique(folds) if fold]
    return float(np.mean(areas)) if len(areas) > 1 and not np.isnan(areas).any() else None


def _print(results: Mapping[str, Any]) -> None:
    for group in results["groups"]:
        areas = (f"{TITLES[domain]} {format_figure(row['auroc'])}" for domain, row in group["domains"].items())
        gains = (
            f"generated - frozen {format_figure(pair['auroc']['estimate'])}, p {format_p(pair['auroc']['p'])}"
            for pair in group["differences"]
            if pair["unit"] == "slides"
        )
        log.info("AUROC, %s, %s: %s", group["part"], group["cohort"] or "all", "; ".join([*areas, *gains]))
    log_cautions(results)
