"""What `mlflow.pyfunc.load_model("runs:/ID/model")` returns. It runs the weights through the installed bundles."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gas_monai import api
from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT, Bundle
from gas_monai.files import read_record
from gas_monai.geometry import WORKING_MPP
from gas_monai.slides.reader import open_slide


class Model:
    """`predict` takes one input or several: images at 0.5 µm/px for the image models, and bags for a classifier."""

    def __init__(self, predict_one: Callable[[Any], Any], dimensions: int) -> None:
        self._predict_one, self._dimensions = predict_one, dimensions

    def predict(self, model_input: Any, params: Any = None) -> Any:
        if isinstance(model_input, pd.DataFrame):
            is_list = model_input.shape[1] == 1
            model_input = list(model_input.iloc[:, 0]) if is_list else model_input.to_numpy()
        is_batch = isinstance(model_input, list | tuple) or getattr(model_input, "ndim", 0) > self._dimensions
        results = [self._predict_one(item) for item in (model_input if is_batch else [model_input])]
        if results and isinstance(results[0], dict):
            return pd.DataFrame(results)
        return results if is_batch else results[0]


def _converting(folder: Path) -> Model:
    converter = api.load_converter(folder)

    def convert(image: Any) -> np.ndarray:
        with _opened(image) as slide:
            conversion = converter.open(slide)
            return conversion.read(conversion.bounds)

    return Model(convert, 3)


def _scoring(folder: Path) -> Model:
    scorer = api.load_scorer(folder)
    return Model(lambda image: scorer.score([image])[0].as_dict(), 3)


def _classifying(folder: Path) -> Model:
    from gas_monai.data.bags import Bag, read_bag
    from gas_monai.tables.inputs import entry_for

    classifier = Bundle(SUPPORT, weights=folder)["classifier"]

    def classify(bag: Any) -> dict[str, Any]:
        if isinstance(bag, str | Path):
            found = classifier(read_bag(Path(bag)), bag, entry_for(Path(bag)))
        else:
            found = classifier(bag if isinstance(bag, Bag) else Bag(np.asarray(bag, np.float32)))
        chances = {f"p_{name}": value for name, value in zip(found.classes, found.probabilities.tolist(), strict=True)}
        return {"predicted": found.predicted, **chances, "in_sample": found.in_sample}

    return Model(classify, 2)


def _detecting(folder: Path) -> Model:
    from gas_monai.generation.start import load_detector

    detector = load_detector(folder)

    def detect(image: Any) -> np.ndarray:
        with _opened(image) as slide:
            return detector.probabilities(slide.read(slide.bounds()))

    return Model(detect, 3)


def _opened(image: Any) -> Any:
    """A file must state its own scale, unless it is a tile."""
    return open_slide(image, tile_mpp=WORKING_MPP) if isinstance(image, str | Path) else open_slide(image, WORKING_MPP)


def _load_pyfunc(path: str) -> Model:
    """MLflow calls this by name. A cross-validation has no card of its own."""
    bundle = read_record(Path(path, "model.json")).get("bundle", SUPPORT)
    return {GENERATION: _converting, ASSESSMENT: _scoring, SUPPORT: _classifying}.get(bundle, _detecting)(Path(path))
