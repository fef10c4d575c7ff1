"""`gas evaluate`: how real and how faithful a generator's images are, beside the input and a stain baseline."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.assessment.scorer import QualityScorer
from gas_monai.data.sampling import spread
from gas_monai.errors import GasError
from gas_monai.files import exclusive
from gas_monai.generation.conversion import Converter
from gas_monai.generation.domains import in_domain
from gas_monai.generation.fields import CropEncoder, Field, FieldSampler
from gas_monai.generation.stain_baseline import StainBaseline
from gas_monai.report.page import format_figure, write_page, write_results
from gas_monai.slides.maps import mark_synthetic
from gas_monai.stats.change import FLAG_THRESHOLD
from gas_monai.stats.faithfulness import MAX_AUROC_DROP, measure_faithfulness, summarise_faithfulness
from gas_monai.stats.paired import mean_by, paired_test
from gas_monai.stats.realism import FeatureSet, fid, kid
from gas_monai.tables.manifest import Entry

_GALLERY_CASES = 24
_GALLERY_PX = 512

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Method:
    """One way of rendering the frozen fields, measured field by field."""

    images: Sequence[np.ndarray]
    features: FeatureSet
    measures: Sequence[dict[str, float]]


class GeneratorEvaluation:
    """`split` None means the test split where there is one, and otherwise every image."""

    def __init__(
        self,
        entries: Sequence[Entry],
        converter: Converter,
        sampler: FieldSampler,
        encoder: CropEncoder,
        output: str | Path,
        split: str | None = None,
        baseline: str = "reinhard",
        scorer: QualityScorer | None = None,
    ) -> None:
        self.converter, self.sampler, self.encoder, self.scorer = converter, sampler, encoder, scorer
        self.folder, self.baseline = Path(output), baseline
        self.split = split or ("test" if any(entry.split == "test" for entry in entries) else "all")
        chosen = [entry for entry in entries if self.split in ("all", entry.split)]
        self.frozen, self.ffpe = (
            in_domain(chosen, domain, f"in the split {self.split!r}") for domain in ("frozen", "ffpe")
        )
        # The baseline, like the generator, learns its target from the training images where there are any.
        self.targets = [entry for entry in entries if (entry.domain, entry.split) == ("ffpe", "train")] or self.ffpe
        if any(entry.cohort == "all" for entry in chosen):
            raise GasError("A cohort is named 'all', which stands for every image. Rename it.")

    def run(self) -> dict[str, Any]:
        with exclusive(self.folder / "evaluation.json"):
            return self._run()

    def _run(self) -> dict[str, Any]:
        fields, references = list(self.sampler(self.frozen, self.converter)), list(self.sampler(self.ffpe))
        normalise = StainBaseline(self.baseline, [field.pixels for field in self.sampler(spread(self.targets, 64))])
        renderings = {
            "frozen": [field.pixels for field in fields],
            "baseline": [normalise(field.pixels) for field in fields],
            "generated": [field.generated for field in fields if field.generated is not None],
        }
        methods = {name: self._measure(fields, images) for name, images in renderings.items()}
        real = self.encoder([field.pixels for field in references], references)
        quality = (
            {name: self.scorer.score_images(renderings[name]) for name in ("frozen", "generated")}
            if self.scorer
            else {}
        )
        cohorts = ["all", *sorted({field.entry.cohort for field in fields} - {""})]
        results = {
            "split": self.split,
            "weights_sha256": self.converter.weights_sha256,
            "encoder": self.encoder.name,
            "crop_px": self.encoder.crop_px,
            "baseline": self.baseline.capitalize(),
            "quality_labels": self.scorer.labels if self.scorer else None,
            "cohorts": {cohort: self._summarise(cohort, fields, methods, real, quality) for cohort in cohorts},
            "images": [
                {"source": field.entry.file.name, "x": field.region.x, "y": field.region.y, **measures}
                for field, measures in zip(fields, methods["generated"].measures, strict=True)
            ],
        }
        shown = [(field.entry.file.name, field.pixels[:320, :320]) for field in spread(references, 8)]
        page = self.folder / "evaluation.html"
        write_page(
            page,
            "evaluation.html",
            title="Generator evaluation",
            gallery=_gallery(fields, methods),
            references=shown,
            **results,
        )
        write_results(self.folder / "evaluation.json", results)
        for name, row in results["cohorts"]["all"]["methods"].items():  # type: ignore[call-overload,index]
            figures = (
                format_figure(row["kid"], 4),
                format_figure(row["fid"], 0),
                format_figure(row.get("nucleus_auroc_mean"), 4),
            )
            log.info("%-9s KID %s, FID %s, nucleus AUROC %s", name, *figures)
        log.info("%s: the report.", page)
        return results

    def _measure(self, fields: Sequence[Field], images: Sequence[np.ndarray]) -> _Method:
        measures = [
            measure_faithfulness(field.pixels, image, field.nuclei) for field, image in zip(fields, images, strict=True)
        ]
        return _Method(images, self.encoder(images, fields), measures)

    def _summarise(
        self,
        cohort: str,
        fields: Sequence[Field],
        methods: Mapping[str, _Method],
        real: FeatureSet,
        quality: Mapping[str, np.ndarray],
    ) -> dict[str, Any]:
        members = [index for index, field in enumerate(fields) if cohort in ("all", field.entry.cohort)]
        patients = [fields[index].entry.case_id for index in members]
        has_own_ffpe = cohort != "all" and len(real.of_cohort(cohort).features) > 1
        reference = real.of_cohort(cohort) if has_own_ffpe else real
        rows: dict[str, dict[str, Any]] = {}
        for name, method in methods.items():
            sample = method.features if cohort == "all" else method.features.of_cohort(cohort)
            row = rows[name] = {"kid": kid(sample, reference), "fid": fid(sample, reference)}
            frozen_kid = rows["frozen"]["kid"].value
            row["kid_ratio"] = row["kid"].value / frozen_kid if (frozen_kid or 0) > 0 else None
            row |= summarise_faithfulness([method.measures[index] for index in members])
        return {
            "frozen_images": len(members),
            "frozen_patients": len(set(patients)),
            "frozen_crops": len(sample.features),
            "masked_images": sum("nucleus_auroc" in methods["frozen"].measures[index] for index in members),
            "ffpe_reference": "this cohort's" if has_own_ffpe else "all cohorts'",
            "ffpe_patients": len(set(reference.patients)),
            "ffpe_crops": len(reference.features),
            "methods": rows,
            "quality": {
                column: paired_test(*(mean_by(patients, scores[members, index]) for scores in quality.values()))
                for index, column in enumerate(self.scorer.columns if self.scorer else ())
            },
        }


def _gallery(fields: Sequence[Field], methods: Mapping[str, _Method]) -> list[dict[str, Any]]:
    measures = methods["generated"].measures

    def harm(index: int) -> float:
        return max(
            measures[index]["structure_change"] / FLAG_THRESHOLD,
            measures[index].get("nucleus_auroc_drop", 0) / MAX_AUROC_DROP,
        )

    cases = []
    for index in sorted(range(len(fields)), key=harm, reverse=True)[:_GALLERY_CASES]:
        pictures = {name: method.images[index][:_GALLERY_PX, :_GALLERY_PX] for name, method in methods.items()}
        pictures["generated"] = mark_synthetic(pictures["generated"])
        cases.append({"name": fields[index].entry.file.name, "measures": measures[index], "pictures": pictures})
    return cases
