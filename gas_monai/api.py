"""The Python interface. Each function runs the bundle config that `python -m monai.bundle run` would."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from gas_monai.bundle import GENERATION, Bundle
from gas_monai.tables.inputs import Inputs, list_inputs

if TYPE_CHECKING:
    from gas_monai.engines.conversion import Converter

Location = str | Path
Record = dict[str, Any]


def convert(inputs: Inputs, output: Location, **settings: Any) -> list[Record]:
    """Converts slides as `gas convert` does. Settings: `mpp`, `weights`, `lossless`, `device`, `precision`, `scheduler`."""
    return Bundle(GENERATION, dataset_dir=inputs, output_dir=output, **settings).run()


def load_converter(weights: Location | None = None, **settings: Any) -> Converter:
    """For regions: `load_converter().open(open_slide(path)).read(Region(x, y, width, height))`."""
    return Bundle(GENERATION, weights=weights, **settings)["converter"]


def tile(inputs: Inputs, output: Location, mpp: float | None = None) -> list[Record]:
    """Writes tile coordinates as `gas tile` does. It needs no network, so it loads no bundle."""
    from gas_monai.data.cohort import Cohort
    from gas_monai.data.tile_job import TileJob
    from gas_monai.slides.tiling import Tiler

    return Cohort(list_inputs(inputs, mpp), TileJob(Tiler(), output)).run()
