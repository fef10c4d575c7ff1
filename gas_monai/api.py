"""The Python interface. Each function runs the bundle config that `python -m monai.bundle run` would.

`settings` override that config's top-level settings, such as `mpp`, `force_mpp`, `roi`, `weights` and `device`.
`bundles` names a workspace from `gas init`, whose bundles are then run in place of the installed ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gas_monai.bundle import (
    ASSESSMENT,
    GENERATION,
    SUPPORT,
    Bundle,
    Workspace,
    build_quickly,
    bundle_folder,
    task_overlay,
)
from gas_monai.errors import GasError
from gas_monai.geometry import given_scale
from gas_monai.runtime.imports import import_monai
from gas_monai.runtime.settings import wiring_digest
from gas_monai.tables.inputs import Inputs, list_inputs

if TYPE_CHECKING:
    import numpy as np

    from gas_monai.assessment.scorer import QualityScorer
    from gas_monai.data.bags import Bag
    from gas_monai.generation.conversion import Converter
    from gas_monai.support.classifier import Classifier
    from gas_monai.support.classify_job import SlideClassifier
    from gas_monai.support.features import FeatureExtractor

Location = str | Path
Record = dict[str, Any]
_EVALUATION = ("inference.json", "evaluate.json")
_FEATURES = "features.json"


def convert(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Converts slides as `gas convert` does, and returns each one's record."""
    return Bundle(GENERATION, dataset_dir=inputs, output_dir=output, **settings).run()


def tile(
    inputs: Inputs,
    output: Location,
    mpp: float | None = None,
    roi: Location | None = None,
    bundles: Workspace = None,
    force_mpp: float | None = None,
) -> list[Record]:
    """Writes tile coordinates as `gas tile` does, by the `tiler` of Generation's inference.json."""
    from gas_monai.jobs.cohort import Cohort
    from gas_monai.jobs.tile_job import TileJob

    tiler, config = build_quickly(GENERATION, "tiler", bundles, **({} if roi is None else {"roi": Path(roi)}))
    mpp = given_scale(mpp, force_mpp)
    entries = list_inputs(inputs, given_scale(config.get("mpp"), config.get("force_mpp")) if mpp is None else mpp)
    return Cohort(entries, TileJob(tiler, output, wiring_digest(config, ["tiler"]))).run()


def evaluate(dataset: Location, output: Location, **settings: Any) -> Record:
    """Measures a generator as `gas evaluate` does."""
    return Bundle(GENERATION, _EVALUATION, dataset_dir=dataset, output_dir=output, **settings).run()


def assess(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Scores quality as `gas assess` does."""
    return Bundle(ASSESSMENT, dataset_dir=inputs, output_dir=output, **settings).run()


def features(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Writes feature bags as `gas features` does."""
    return Bundle(SUPPORT, [_FEATURES], dataset_dir=inputs, output_dir=output, **settings).run()


def classify(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Classifies slides or bags as `gas classify` does."""
    return Bundle(SUPPORT, dataset_dir=inputs, output_dir=output, **settings).run()


def crossval(
    manifest: Location,
    output: Location,
    task: str | None = None,
    paper: bool = False,
    bundles: Workspace = None,
    log_predictions: bool = False,
    **settings: Any,
) -> Record:
    """Cross-validates a classifier as `gas crossval` does. `task` is one of the paper's six, or an overlay's path."""
    import_monai()
    from gas_monai.support.training import CrossValidation

    run = CrossValidation(manifest, _training_configs(task, paper, bundles), bundles, settings)
    return run(Path(output), log_predictions)


def experiment(
    manifest: Location,
    output: Location,
    task: str | None = None,
    paper: bool = False,
    bundles: Workspace = None,
    train_on: str | None = None,
    hold_out: Sequence[str] | str = (),
    fold_by_cohort: bool = False,
    positive: str | None = None,
    convert: bool = True,
    features_dir: Location | None = None,
    mpp: float | None = None,
    force_mpp: float | None = None,
    **settings: Any,
) -> Record:
    """Makes bags, cross-validates and tests as `gas experiment` does, and returns the figures of its report."""
    import_monai()
    from gas_monai.support.experiment import Plan, run_experiment

    plan = Plan(train_on, [hold_out] if isinstance(hold_out, str) else hold_out, fold_by_cohort, positive, convert)
    configs, bags = _training_configs(task, paper, bundles), Path(features_dir) if features_dir else None
    return run_experiment(
        Path(manifest), Path(output), plan, configs, bundles, bags, given_scale(mpp, force_mpp), settings
    )


def _training_configs(task: str | None, paper: bool, bundles: Workspace) -> list[str]:
    return ["train.json", *["paper.json"] * paper, *([task_overlay(task, bundles)] if task else [])]


def case(
    inputs: Inputs,
    output: Location,
    mpp: float | None = None,
    weights: Location | None = None,
    quality_weights: Location | None = None,
    classifier: Location | None = None,
    encoder: str | None = None,
    lossless: bool | None = None,
    force_mpp: float | None = None,
    **shared: Any,
) -> list[Record]:
    """Runs all three modules as `gas case` does. Each takes the `shared` settings, such as `bundles` and `device`."""
    import_monai()
    from gas_monai.cases.job import CaseJob

    mpp = given_scale(mpp, force_mpp)
    generation = Bundle(GENERATION, dataset_dir=inputs, mpp=mpp, weights=weights, lossless=lossless, **shared)
    entries = generation["dataset"]
    slides = load_frozen_classifier(classifier, encoder, weights, quality_weights, **shared)
    scorer = load_scorer(quality_weights, **shared)
    return CaseJob(entries, generation["converter"], scorer, slides, output, generation["lossless"]).run()


def convert_image(image: Any, mpp: float | None = None, force_mpp: float | None = None, **settings: Any) -> np.ndarray:
    """The RGB bytes, at 0.5 µm/px, that `gas convert` would write for an image: anything that `open_slide` takes."""
    from gas_monai.slides.reader import opened

    with opened(image, given_scale(mpp, force_mpp)) as slide:
        conversion = load_converter(**settings).open(slide)
        return conversion.read(conversion.bounds)


def assess_image(
    image: Any, mpp: float | None = None, force_mpp: float | None = None, **settings: Any
) -> dict[str, float | None]:
    """The scores by name that `gas assess` would put in summary.csv for such an image."""
    import_monai()
    from gas_monai.assessment.slide_scores import score_slide
    from gas_monai.slides.reader import opened

    with opened(image, given_scale(mpp, force_mpp)) as slide:
        scorer = load_scorer(**settings)
        tiling = scorer.tiler(slide)
        return score_slide(scorer, tiling, tiling.regions).summary()["mean"]


def image_features(image: Any, mpp: float | None = None, force_mpp: float | None = None, **settings: Any) -> Bag:
    """The bag that `gas features` would write for such an image: `features` and `coords`, a row for each kept tile."""
    from gas_monai.slides.marks import is_synthetic
    from gas_monai.slides.reader import opened

    with opened(image, given_scale(mpp, force_mpp)) as slide:
        extractor = load_extractor(**settings)
        return extractor(extractor.tile(slide), converted=not is_synthetic(slide.path))[1]


def load_converter(weights: Location | None = None, **settings: Any) -> Converter:
    """For regions: `load_converter().open(open_slide(path)).read(Region(x, y, width, height))`."""
    return Bundle(GENERATION, weights=weights, **settings).only("converter")


def load_scorer(weights: Location | None = None, **settings: Any) -> QualityScorer:
    """For many images in memory: `load_scorer().score(images)`."""
    return Bundle(ASSESSMENT, weights=weights, **settings).only("scorer")


def load_extractor(config: Location = _FEATURES, **settings: Any) -> FeatureExtractor:
    return Bundle(SUPPORT, [config], **settings).only("extractor")


def load_slide_classifier(
    classifier: Classifier,
    encoder: str | None = None,
    convert: bool | None = None,
    generator_weights: Location | None = None,
    quality_weights: Location | None = None,
    **settings: Any,
) -> SlideClassifier:
    """Converts frozen slides first unless the classifier learned from frozen ones, or `convert` says otherwise."""
    from gas_monai.support.classify_job import SlideClassifier
    from gas_monai.support.origin import encoder_for, tiles_for

    convert = bool(generator_weights or classifier.expects_conversion) if convert is None else convert
    if convert and generator_weights is None:
        generator_weights = _released_generator(classifier.origin.get("generator"), settings.get("bundles"))
    settings |= {
        "encoder": encoder_for(classifier.origin, encoder),
        **tiles_for(classifier.origin, settings.get("bundles")),
        "convert": convert,
        "generator_weights": generator_weights,
        "skip_poor": bool(quality_weights or classifier.origin.get("skip_poor")),
        "quality_weights": quality_weights,
    }
    extractor = load_extractor(**settings)
    if (critic := classifier.origin.get("skip_poor")) and critic != extractor.origin(convert)["skip_poor"]:
        raise GasError(
            f"The classifier's bags left out what another quality model ({critic[:12]}) called poor. "
            "Name that one with --quality-weights."
        )
    return SlideClassifier(classifier, extractor)


def _released_generator(sha256: str | None, bundles: Workspace) -> Path | None:
    """An earlier release's weights, if they are those named. A classifier works only with the generator it saw."""
    from gas_monai.runtime.weights import Weights

    folders = (bundle_folder(GENERATION, bundles) / "models").glob("[0-9]*.*.*") if sha256 else ()
    return next((folder for folder in folders if Weights(folder, GENERATION).sha256 == sha256), None)


def load_frozen_classifier(
    weights: Location | None,
    encoder: str | None = None,
    generator_weights: Location | None = None,
    quality_weights: Location | None = None,
    **settings: Any,
) -> SlideClassifier | None:
    """For slides known to be frozen: they are converted first, unless the classifier learned from frozen ones.

    Without `weights` it is the workspace's own classifier, or None where there is none.
    """
    if not (weights or encoder or settings.get("bundles")):
        return None  # none is shipped, and finding that out would import the whole module
    support = Bundle(SUPPORT, weights=weights, encoder=encoder, **settings)
    if not (weights or support["trained"].members):
        if encoder:
            raise GasError("--encoder makes a classifier's features, but there is none. Name one with --classifier.")
        return None
    classifier, convert = support["classifier"], support["convert"]
    convert = classifier.expects_conversion if convert is None else convert
    critic = (quality_weights or support["quality_weights"]) if classifier.origin.get("skip_poor") else None
    return load_slide_classifier(classifier, support["encoder"], convert, generator_weights, critic, **settings)
