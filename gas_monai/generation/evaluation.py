"""`gas evaluate`: whether conversion helped, beside the input, a stain baseline and any other method."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gas_monai.data.sampling import spread
from gas_monai.errors import GasError
from gas_monai.generation.conversion import Converter
from gas_monai.generation.diagnosis import DiagnosisProbe
from gas_monai.generation.domains import in_domain
from gas_monai.generation.fields import CropEncoder, Field, FieldSampler
from gas_monai.generation.methods import FromFolder, Generated, Method, Normalised, Unchanged, numbered_where_equal
from gas_monai.generation.stain_baseline import StainBaseline
from gas_monai.generation.yardstick import ALL, Rendering, Yardstick, of_cohort
from gas_monai.networks.detector import NucleusDetector
from gas_monai.networks.encoders import to_tensor
from gas_monai.stats.classification import compare_metrics, estimate_metrics
from gas_monai.stats.paired import mean_by, paired_test
from gas_monai.stats.realism import fid, kid
from gas_monai.tables.manifest import Entry
from gas_monai.tables.patients import data_digest


class Scorer(Protocol):
    columns: Sequence[str]
    labels: str

    def score_images(self, images: Sequence[np.ndarray]) -> np.ndarray: ...


class Comparison:
    """Every method's rendering of the same fields, measured. As a dataset, it gives those of `converter`.

    `split` None means the test split where there is one, and otherwise every image. `others` are further
    generators, by the weights that they were loaded from, and `folders` hold other methods' images.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        converter: Converter,
        sampler: FieldSampler,
        encoder: CropEncoder,
        detector: NucleusDetector,
        split: str | None = None,
        baseline: str = "reinhard",
        others: Sequence[tuple[str, Converter]] = (),
        folders: Sequence[str | Path] = (),
        scorer: Scorer | None = None,
        probe: DiagnosisProbe | None = None,
    ) -> None:
        self.converter, self.encoder, self.scorer, self.probe = converter, encoder, scorer, probe
        self.split = split or ("test" if any(entry.split == "test" for entry in entries) else ALL)
        chosen = [entry for entry in entries if self.split in (ALL, entry.split)]
        frozen, ffpe = (in_domain(chosen, domain, f"in the split {self.split!r}") for domain in ("frozen", "ffpe"))
        self.data_digest = data_digest(frozen, ffpe)
        self._seen = len(converter.patients.among(frozen + ffpe)) if converter.patients.records else None
        if any(entry.cohort == ALL for entry in chosen):
            raise GasError("A cohort is named 'all', which stands for every image. Rename it.")
        # The baseline, like the generator, learns its target from the training images where there are any.
        targets = [entry for entry in entries if (entry.domain, entry.split) == ("ffpe", "train")] or ffpe
        further: list[Method] = [
            *(Generated(f"Weights in {_short(source)}", other, sampler) for source, other in others),
            *(FromFolder(Path(folder), frozen, sampler) for folder in folders),
        ]
        normalise = StainBaseline(baseline, [field.pixels for field in sampler(spread(targets, 64))])
        self.methods: dict[str, Method] = {
            "frozen": Unchanged(),
            "baseline": Normalised(f"{baseline.capitalize()} stain normalisation", normalise),
            "generated": Generated("Generator", converter, sampler),
            **{f"other_{number}": method for number, method in enumerate(further, 1)},
        }
        self._frozen, self._ffpe, self._detector = list(sampler(frozen)), list(sampler(ffpe)), detector

    @cached_property
    def yardstick(self) -> Yardstick:
        return Yardstick(self._frozen, self._ffpe, self.encoder, self._detector)

    @cached_property
    def renderings(self) -> dict[str, Rendering]:
        return {name: self._render(method) for name, method in self.methods.items()}

    def _render(self, method: Method) -> Rendering:
        ffpe = zip(self.yardstick.ffpe, method(self.yardstick.ffpe), strict=True)
        images = [image for image in method(self.yardstick.frozen) if image is not None]
        return self.yardstick.measure(images, ((field, image) for field, image in ffpe if image is not None))

    def __len__(self) -> int:
        return len(self._frozen)

    def __getitem__(self, index: int) -> dict[str, Any]:
        pixels = (self.renderings[name].images[index] for name in ("frozen", "generated"))
        return dict(zip(("label", "image"), map(to_tensor, pixels), strict=True))

    def results(self) -> dict[str, Any]:
        fields, yardstick = self.yardstick.frozen, self.yardstick
        colour = {name: self.encoder(rendering.images, yardstick.crops) for name, rendering in self.renderings.items()}
        colour["ffpe"] = self.encoder([field.pixels for field in yardstick.ffpe], yardstick.matches)
        scored = ("frozen", "generated") if self.scorer else ()
        quality = [np.asarray(self.scorer.score_images(self.renderings[n].images)) for n in scored if self.scorer]
        cohorts = {
            c: self._summarise(c, colour, quality) for c in (ALL, *sorted({f.entry.cohort for f in fields} - {""}))
        }
        for name, row in self._diagnoses().items():
            cohorts[ALL]["methods"][name] |= row
        titles = numbered_where_equal([method.title for method in self.methods.values()])
        return {
            "split": self.split,
            "patients_seen": self._seen,
            "weights_sha256": self.converter.weights_sha256,
            "edits": self.converter.edits or None,
            "titles": dict(zip(self.methods, titles, strict=True)),
            "encoder": self.encoder.name,
            "crop_px": self.encoder.crop_px,
            "nuclei": "drawn" if yardstick.has_drawn_nuclei else "detected",
            "nuclei_a_crop": yardstick.crowding,
            "quality_labels": self.scorer.labels if self.scorer else None,
            "labelled": self.probe and {"classes": self.probe.classes, "encoder": self.probe.name},
            "cohorts": cohorts,
            "images": [
                {"source": field.entry.file.name, "x": field.region.x, "y": field.region.y, **measures}
                for field, measures in zip(fields, self.renderings["generated"].measures, strict=True)
            ],
        }

    def _summarise(self, cohort: str, colour: Mapping[str, Any], quality: Sequence[np.ndarray]) -> dict[str, Any]:
        yardstick = self.yardstick
        members = [index for index, field in enumerate(yardstick.frozen) if cohort in (ALL, field.entry.cohort)]
        fields, reference = [yardstick.frozen[index] for index in members], of_cohort(colour["ffpe"], cohort)
        patients, rows = [field.entry.case_id for field in fields], {}
        for name, rendering in self.renderings.items():
            sample = of_cohort(colour[name], cohort)
            rows[name] = yardstick.summarise(rendering, cohort) | {
                "kid": kid(sample, reference),
                "fid": fid(sample, reference),
            }
        return {
            "frozen_images": len(fields),
            "frozen_patients": _patient_count(fields, patients),
            "frozen_crops": len(sample.features),
            "masked_images": sum(field.nuclei is not None for field in fields),
            "ffpe_reference": "all cohorts'" if reference is colour["ffpe"] else "this cohort's",
            "ffpe_patients": _patient_count(yardstick.ffpe, list(reference.patients)),
            "ffpe_crops": len(reference.features),
            "texture_floor": yardstick.floor(cohort),
            "methods": rows,
            "quality": {
                column: paired_test(*(mean_by(patients, scores[members, index]) for scores in quality))
                for index, column in enumerate(self.scorer.columns if self.scorer else ())
            },
        }

    def _diagnoses(self) -> dict[str, dict[str, Any]]:
        """For each method that has an image of every labelled field."""
        if self.probe is None:
            return {}
        predictions = {}
        for name, method in self.methods.items():
            if len(images := [image for image in method(self.probe.fields) if image is not None]) == len(
                self.probe.fields
            ):
                predictions[name] = self.probe(images)
        return {
            name: {
                "auroc": estimate_metrics(own)["auroc"],
                "auroc_change": compare_metrics(predictions["frozen"], own)["auroc"][0],
            }
            for name, own in predictions.items()
        }


def _short(source: str) -> str:
    """The part of a path that tells one run from another."""
    parts = [part for part in Path(source).absolute().parts if part not in ("model.pt", "models")]
    return parts[-1]


def _patient_count(fields: Sequence[Field], patients: Sequence[str]) -> int | None:
    """None where no manifest says whose the images are."""
    are_known = all(field.entry.cells.get("case_id") or field.entry.cells.get("patient_id") for field in fields)
    return len(set(patients)) if are_known else None
