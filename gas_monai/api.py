"""The Python interface. Each function runs the bundle config that `python -m monai.bundle run` would.

`settings` override that config's top-level settings, such as `mpp`, `weights`, `device` and `precision`.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT, Bundle, task_overlay
from gas_monai.tables.inputs import Inputs, list_inputs

if TYPE_CHECKING:
    from gas_monai.assessment.scorer import QualityScorer
    from gas_monai.generation.conversion import Converter
    from gas_monai.support.classifier import Classifier
    from gas_monai.support.classify_job import SlideClassifier

Location = str | Path
Record = dict[str, Any]


def convert(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Converts slides as `gas convert` does, and returns each one's record."""
    return Bundle(GENERATION, dataset_dir=inputs, output_dir=output, **settings).run()


def tile(inputs: Inputs, output: Location, mpp: float | None = None) -> list[Record]:
    """Writes tile coordinates as `gas tile` does. It needs no network, so it loads no bundle."""
    from gas_monai.jobs.cohort import Cohort
    from gas_monai.jobs.tile_job import TileJob
    from gas_monai.slides.tiling import Tiler

    return Cohort(list_inputs(inputs, mpp), TileJob(Tiler(), output)).run()


def evaluate(dataset: Location, output: Location, **settings: Any) -> Record:
    """Measures a generator as `gas evaluate` does."""
    return Bundle(
        GENERATION, ("inference.json", "evaluate.json"), dataset_dir=dataset, output_dir=output, **settings
    ).run()


def assess(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Scores quality as `gas assess` does."""
    return Bundle(ASSESSMENT, dataset_dir=inputs, output_dir=output, **settings).run()


def features(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Writes feature bags as `gas features` does."""
    return Bundle(SUPPORT, ("features.json",), dataset_dir=inputs, output_dir=output, **settings).run()


def classify(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Classifies slides or bags as `gas classify` does."""
    return Bundle(SUPPORT, dataset_dir=inputs, output_dir=output, **settings).run()


def crossval(
    manifest: Location, output: Location, task: str | None = None, paper: bool = False, **settings: Any
) -> Record:
    """Cross-validates a classifier as `gas crossval` does. `task` is one of the paper's six, or an overlay's path."""
    from gas_monai.support.training import cross_validate

    configs = ["train.json", *["paper.json"] * paper, *([task_overlay(task)] if task else [])]
    whole = Bundle(SUPPORT, configs, dataset_dir=manifest, **settings)
    cohort = whole["cohort"]

    def train_fold(**overrides: Any) -> Path:
        fold = Bundle(SUPPORT, configs, dataset_dir=manifest, **settings, **overrides)
        fold.provide("cohort", cohort)  # its bags are read once
        return fold.run()

    return cross_validate(cohort, whole.config, Path(output), train_fold)


def case(
    inputs: Inputs,
    output: Location,
    mpp: float | None = None,
    weights: Location | None = None,
    quality_weights: Location | None = None,
    classifier: Location | None = None,
    encoder: str | None = None,
    lossless: bool = False,
    **hardware: Any,
) -> list[Record]:
    """Runs all three modules as `gas case` does."""
    from gas_monai.case import CaseJob
    from gas_monai.jobs.cohort import Cohort

    entries = list_inputs(inputs, mpp)
    slides = load_frozen_classifier(classifier, encoder, weights, **hardware) if classifier else None
    job = CaseJob(
        load_converter(weights, **hardware), load_scorer(quality_weights, **hardware), slides, output, lossless
    )
    return Cohort(entries, job).run()


def load_converter(weights: Location | None = None, **settings: Any) -> Converter:
    """For regions: `load_converter().open(open_slide(path)).read(Region(x, y, width, height))`."""
    return Bundle(GENERATION, weights=weights, **settings)["converter"]


def load_scorer(weights: Location | None = None, **settings: Any) -> QualityScorer:
    """For tiles in memory: `load_scorer().score([pixels])`."""
    return Bundle(ASSESSMENT, weights=weights, **settings)["scorer"]


def load_slide_classifier(
    classifier: Classifier,
    encoder: str | None = None,
    convert: bool | None = None,
    generator_weights: Location | None = None,
    **hardware: Any,
) -> SlideClassifier:
    """Makes features as the classifier's training features were made, unless `convert` says otherwise."""
    from gas_monai.support.classify_job import SlideClassifier, encoder_for

    convert = bool(generator_weights or classifier.saw_generated) if convert is None else convert
    settings = {"encoder": encoder_for(classifier, encoder), "convert": convert, "generator_weights": generator_weights}
    return SlideClassifier(classifier, Bundle(SUPPORT, ("features.json",), **settings, **hardware)["extractor"])


def load_frozen_classifier(
    weights: Location, encoder: str | None = None, generator_weights: Location | None = None, **hardware: Any
) -> SlideClassifier:
    """For slides known to be frozen: they are converted first, unless the classifier learned from frozen ones."""
    classifier = Bundle(SUPPORT, weights=weights, **hardware)["classifier"]
    convert = classifier.saw_generated or classifier.origin["domain"] == "ffpe"
    return load_slide_classifier(classifier, encoder, convert, generator_weights, **hardware)
