"""The commands on a section with a GPU, against the published generator on that GPU; and training."""

from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.interfaces import CASE_ALONE, command
from benchmarks.measure import Figure, paper_tile_seconds, tissue_tiles
from benchmarks.slides import FORMATS, SECTION_TILES, build_slide, build_tile, untrained_classifier
from benchmarks.training import gan_speed
from gas_monai.bundle import GENERATION, bundle_folder
from gas_monai.networks.encoders import DINOV2_S
from gas_monai.parallel import core_count
from gas_monai.runtime.devices import pick_device


def run(data: Path, work: Path) -> Iterator[Figure]:
    card = torch.cuda.get_device_name(pick_device("cuda"))
    baseline, classifier = paper_tile_seconds("cuda"), untrained_classifier(work)
    yield "machine", {"card": card, "cores": core_count(), "torch": torch.__version__, "paper_tile_seconds": baseline}
    for feature, figures in command(build_tile(data, work), classifier, ["convert", "case"]):
        yield f"{feature}, one tile", figures
    for name, features in (
        ("20× JPEG", ["convert", "assess", "features", CASE_ALONE, "case"]),
        ("40× JPEG 2000", ["convert"]),
    ):
        slide = build_slide(data, work, SECTION_TILES, *FORMATS[name])
        for feature, figures in command(slide, classifier, features):
            yield f"{feature}, {name}", figures | {"speed_up": baseline * tissue_tiles(slide) / figures["seconds"]}
    start = {"weights": str(bundle_folder(GENERATION)), "validation_encoder": DINOV2_S}
    for name, settings in (("four crops", {"slides_per_batch": 2}), ("default", {})):
        yield f"training, {name}", gan_speed(data / "tiles", ["train.json"], 50, **start, **settings)
