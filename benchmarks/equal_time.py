"""Trains the default and the published generator for the same wall time, and validates each."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from ignite.engine import Events

from benchmarks.measure import Figure
from gas_monai.bundle import GENERATION, Bundle, bundle_folder
from gas_monai.files import read_record

_SECONDS = 90


def run(data: Path, _: Path) -> Iterator[Figure]:
    encoder = read_record(bundle_folder(GENERATION) / "models/model.json")["text_encoder"]
    for name, configs in (("default", ["train.json"]), ("paper", ["train.json", "paper.json"])):
        with tempfile.TemporaryDirectory() as folder:
            settings = {"text_encoder": encoder, "epochs": 1, "steps_per_epoch": 10**6, "output_dir": folder}
            bundle = Bundle(GENERATION, configs, dataset_dir=data / "tiles", **settings)
            trainer, deadline = bundle["train#trainer"], time.monotonic() + _SECONDS

            @trainer.on(Events.ITERATION_COMPLETED(lambda *_, deadline=deadline: time.monotonic() > deadline))
            def end_epoch(engine: object) -> None:
                engine.state.epoch_length = engine.state.iteration

            validation = read_record(bundle.run() / "model.json")["validation"]
        keys = ("texture", "contrast_median", "f1_change")
        yield f"{name}, {_SECONDS} s", {"steps": trainer.state.iteration, **{key: validation[key] for key in keys}}
