"""The measures of a way of rendering frozen fields, in validation and in `gas evaluate` alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from gas_monai.generation.fields import Crop, CropEncoder, Field
from gas_monai.networks.detector import NucleusDetector
from gas_monai.stats.estimate import Estimate
from gas_monai.stats.faithfulness import detail_kept, measure_faithfulness, summarise_faithfulness
from gas_monai.stats.nuclei import detection_f1, peaks
from gas_monai.stats.realism import FeatureSet, kid, kid_between_halves, kid_ratio
from gas_monai.tables.manifest import Entry

ALL = "all"
_MOST_MATCHES = 3  # FFPE crops for each frozen one
_EXAMPLES = 16


@dataclass(frozen=True)
class Rendering:
    """What one method made of each frozen field, and how much detail it left in each FFPE field."""

    images: Sequence[np.ndarray]
    measures: Sequence[Mapping[str, float]]
    texture: FeatureSet
    ffpe_measures: Sequence[tuple[Entry, Mapping[str, float]]]


class Yardstick:
    """Frozen fields, FFPE to compare them with, and a detector that the generator was not trained against.

    Nuclei are the drawn ones. Only if no field has any are they those that the detector finds before conversion.
    """

    def __init__(
        self, frozen: Sequence[Field], ffpe: Sequence[Field], encoder: CropEncoder, detector: NucleusDetector
    ) -> None:
        self.frozen, self.ffpe, self._encoder, self._detector = frozen, ffpe, encoder, detector
        self.has_drawn_nuclei = any(field.nuclei is not None for field in frozen)
        self.crops, candidates = encoder.crops(frozen), encoder.crops(ffpe, bounded=False)
        self._nuclei, self._f1, centres = [], [], []
        for field in frozen:
            inside, centre = detector.probabilities(field.pixels)
            self._nuclei.append(field.nuclei if self.has_drawn_nuclei else inside > 0.5)
            self._f1.append(None if field.nuclei is None else detection_f1(centre, field.nuclei))
            centres.append(peaks(centre))
        counts = _counts(centres, self.crops)
        offered = _counts([peaks(detector.probabilities(field.pixels)[1]) for field in ffpe], candidates)
        chosen = _as_crowded(counts, self.crops, offered, candidates)
        self.matches = [candidates[index] for index in chosen]
        self._counts, self._match_counts = counts, offered[chosen]
        self.crowding = {"frozen": float(counts.mean()), "ffpe": float(offered[chosen].mean())}
        self.reference = encoder([field.pixels for field in ffpe], self.matches, texture_only=True)
        self._frozen_texture = encoder([field.pixels for field in frozen], self.crops, texture_only=True)

    def _measure_field(self, index: int, image: np.ndarray) -> dict[str, float]:
        field, f1 = self.frozen[index], self._f1[index]
        measures = measure_faithfulness(field.pixels, image, self._nuclei[index])
        if f1 is not None and field.nuclei is not None:
            measures["f1_change"] = detection_f1(self._detector.probabilities(image)[1], field.nuclei) - f1
        return measures

    def measure(self, images: Sequence[np.ndarray], ffpe_pairs: Iterable[tuple[Field, np.ndarray]]) -> Rendering:
        measures = [self._measure_field(index, image) for index, image in enumerate(images)]
        of_ffpe = [(field.entry, {"detail_kept": detail_kept(field.pixels, image)}) for field, image in ffpe_pairs]
        is_unchanged = all(image is field.pixels for image, field in zip(images, self.frozen, strict=True))
        texture = self._frozen_texture if is_unchanged else self._encoder(images, self.crops, texture_only=True)
        return Rendering(images, measures, texture, of_ffpe)

    def summarise(self, rendering: Rendering, cohort: str = ALL) -> dict[str, Estimate]:
        images = [
            *zip((field.entry for field in self.frozen), rendering.measures, strict=True),
            *rendering.ffpe_measures,
        ]
        members = [(entry.case_id, measures) for entry, measures in images if cohort in (ALL, entry.cohort)]
        summary = summarise_faithfulness([measures for _, measures in members], [patient for patient, _ in members])
        sample, frozen = (of_cohort(features, cohort) for features in (rendering.texture, self._frozen_texture))
        return summary | {"texture": kid_ratio(sample, frozen, of_cohort(self.reference, cohort))}

    def example(self, index: int) -> tuple[Crop, Crop]:
        """The most crowded crop of a frozen field, and one of the FFPE crops that are most like it in that."""
        own = max((n for n, crop in enumerate(self.crops) if crop.field == index), key=lambda n: self._counts[n])
        nearest = np.argsort(np.abs(self._match_counts - self._counts[own]), kind="stable")[:_EXAMPLES]
        return self.crops[own], self.matches[nearest[index % len(nearest)]]

    def floor(self, cohort: str = ALL) -> Estimate:
        """How far real FFPE is from real FFPE, on the scale of `texture`. Coming nearer than that is no gain."""
        reference = of_cohort(self.reference, cohort)
        return kid_between_halves(reference, kid(of_cohort(self._frozen_texture, cohort), reference).value)


def of_cohort(features: FeatureSet, cohort: str) -> FeatureSet:
    """A cohort with no FFPE of its own is compared with that of all."""
    own = features.of_cohort(cohort)
    return own if len(own.features) else features


def _counts(centres: Sequence[np.ndarray], crops: Sequence[Crop]) -> np.ndarray:
    return np.array([centres[crop.field][crop.place].sum() for crop in crops])


def _as_crowded(
    counts: np.ndarray, crops: Sequence[Crop], offered: np.ndarray, candidates: Sequence[Crop]
) -> np.ndarray:
    """Which candidates hold as many nuclei as the crops, from the same cohort where it has any."""
    each = int(np.clip(len(candidates) // (4 * len(crops)), 1, _MOST_MATCHES))
    own, other = (np.array([crop.entry.cohort for crop in side]) for side in (crops, candidates))
    gaps = np.abs(counts[:, None] - offered) + 1e3 * (own[:, None] != other)
    # Without the noise, ties would all go to the first patients.
    return np.sort(linear_sum_assignment(gaps.repeat(each, 0) + np.random.default_rng(0).random(len(offered)))[1])
