"""Where a generator's training starts from, and the stain that it is to reach."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gas_monai.data.sampling import spread
from gas_monai.errors import GasError
from gas_monai.generation.detector_training import DETECTOR_WEIGHTS
from gas_monai.generation.domains import TrainingDomains
from gas_monai.generation.pool import TileSource
from gas_monai.networks.detector import NucleusDetector
from gas_monai.networks.encoders import embed_text
from gas_monai.networks.generator import Generator
from gas_monai.networks.stain import Restain, curve_between
from gas_monai.runtime.weights import Weights
from gas_monai.slides.tiling import Tiler
from gas_monai.tables.manifest import Entry
from gas_monai.training.run import TrainingRun

_STAIN_PATIENTS = 32


def load_detector(source: Path | str) -> NucleusDetector:
    trained = Weights(source, DETECTOR_WEIGHTS)
    return trained.load_into(NucleusDetector(**trained.card["network"])).requires_grad_(False)


class StartingPoint:
    """A new generator with its style text embedded, or trained weights to fine-tune, which bring their own.

    `stain` is the mean RGB of other tissue and of nuclei to reach, or `own` for that of the FFPE being trained on.
    With None, trained weights keep theirs. Without a `detector`, no stain is changed and no nucleus is found.
    """

    def __init__(
        self,
        network: Generator,
        domains: TrainingDomains,
        tiler: Tiler,
        run: TrainingRun,
        text_encoder: str,
        style_text: str,
        weights: str | None = None,
        detector: NucleusDetector | None = None,
        stain: str | Sequence[Sequence[float]] | None = None,
        tile_mpp: float = 0.5,
    ) -> None:
        self.is_trained = bool(source := run.kept_so_far or weights)
        if source:
            trained = Weights(source, "gas_generation")
            self.network = trained.load_into(network)
            self.facts: dict[str, Any] = {key: trained.card.get(key) for key in ("text_encoder", "style_text")}
            self.facts["fine_tuned_from"] = trained.card.get("fine_tuned_from") if run.kept_so_far else trained.sha256
        else:
            # Without data MONAI is only inspecting the bundle, which should take no download.
            embedding = embed_text(text_encoder, style_text) if domains.frozen else network.text_embedding
            self.network = Generator(**{**network.config, "embedding_width": len(embedding)})  # type: ignore[arg-type]
            self.network.text_embedding.copy_(embedding)
            self.facts = {"text_encoder": text_encoder, "style_text": style_text}
        if stain is not None and (detector is None or self.network.restain is None):
            raise GasError("`stain` needs `detector_weights` and a generator that restains, as the shipped one does.")
        if detector is None:
            self.source = TileSource(tiler, tile_mpp)
            return
        restain, own = Restain(detector), self.network.restain
        self.source = TileSource(tiler, tile_mpp, restain)
        if stain is not None:
            restain.goal.copy_(torch.tensor(self._usual(domains.ffpe) if stain == "own" else _checked(stain)))
        elif own is not None:
            restain.goal.copy_(own.goal)
        if own is not None:
            restain.curve.copy_(own.curve)
            if domains.frozen and (stain is not None or not self.is_trained):
                # An exported network has no slide to be fitted to, and takes the usual frozen one.
                restain.curve.copy_(torch.tensor(curve_between(self._usual(domains.frozen), restain.goal.numpy())))
            self.network.take_restain(restain)

    def _usual(self, entries: Sequence[Entry]) -> np.ndarray:
        patients = spread(list({entry.case_id: entry for entry in entries}.values()), _STAIN_PATIENTS)
        return np.median([next(self.source(entry, 4, np.random.default_rng(0))).stain for entry in patients], axis=0)


def _checked(stain: object) -> np.ndarray:
    try:
        colours = np.array(stain, float)
    except (TypeError, ValueError):
        colours = np.zeros(0)
    if colours.shape != (2, 3) or not (
        colours.min() > 0 and colours.max() < 255 and colours[1].sum() < colours[0].sum()
    ):
        raise GasError(
            f"The stain {stain!r} is not understood. Use own, or the RGB of tissue and then of its darker nuclei, "
            "such as [[208,144,190],[102,61,130]]."
        )
    return colours
