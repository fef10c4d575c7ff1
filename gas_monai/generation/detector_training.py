"""Training of the nucleus detector, on images whose `nuclei_mask` numbers each nucleus."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.transforms import Compose
from torch import Tensor
from torch.nn import functional as F

from gas_monai.data.sampling import open_entry, random_crop, read_nuclei
from gas_monai.errors import GasError
from gas_monai.generation.domains import read_domains
from gas_monai.networks.detector import NucleusDetector
from gas_monai.networks.encoders import to_tensor
from gas_monai.slides.tiling import Tiler
from gas_monai.stats.nuclei import centre_map, detection_f1, is_numbered
from gas_monai.tables.inputs import split_for_training
from gas_monai.tables.manifest import Entry
from gas_monai.training.run import TrainingRun

DETECTOR_WEIGHTS = "gas_nuclei"
_CENTRE_WEIGHT = 6.0  # centres cover few pixels


class DrawnNuclei:
    """Crops for training, and whole images of other patients for validation. Test rows are never opened."""

    def __init__(
        self,
        dataset_dir: str,
        transform: Compose,
        crop_px: int = 96,
        tile_mpp: float = 0.5,
        validation_share: float = 0.2,
        seed: int = 0,
    ) -> None:
        self._transform, self._crop_px = transform, crop_px
        entries = [entry for entry in read_domains(dataset_dir) if entry.nuclei_mask or entry.split]
        parts = [[e for e in part if e.nuclei_mask] for part in split_for_training(entries, validation_share, seed)]
        self.training_rows, self.validation_rows = parts
        training, self.validation = (_numbered_images(part, tile_mpp) for part in parts)
        if not (training and self.validation):
            raise GasError(
                f"{dataset_dir}: a detector needs training and validation patients whose `nuclei_mask` gives each "
                "nucleus a number of its own. A mask of one value cannot show where nuclei touch."
            )
        self._layers = [
            np.dstack([pixels, (mask > 0) * 255, centre_map(mask) * 255]).astype(np.uint8) for pixels, mask in training
        ]

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Images and their two maps. Torch's generator is seeded for each epoch, so a resumed run sees the same."""
        seed = int(torch.randint(2**31, ()))
        rng = np.random.default_rng(seed)
        self._transform.set_random_state(seed)
        crops = np.stack([random_crop(self._layers[i % len(self._layers)], self._crop_px, rng) for i in indices])
        images = [self._transform({"image": np.ascontiguousarray(crop[..., :3])})["image"] for crop in crops]
        return to_tensor(np.stack(images)), torch.as_tensor(crops[..., 3:]).movedim(3, 1) / 255


def _numbered_images(entries: Sequence[Entry], tile_mpp: float) -> list[tuple[np.ndarray, np.ndarray]]:
    images = []
    for entry in entries:
        with open_entry(entry, tile_mpp) as slide:
            mask = read_nuclei(entry, Tiler()(slide))
            if mask is not None and is_numbered(mask):
                images.append((slide.read(slide.bounds()), mask))
    return images


def detector_loss(logits: Tensor, maps: Tensor) -> Tensor:
    nuclei, centres = F.binary_cross_entropy_with_logits(logits.float(), maps, reduction="none").mean((0, 2, 3))
    return nuclei + _CENTRE_WEIGHT * centres


class KeepBestDetector:
    """Keeps the weights with the best mean F1 on the validation images."""

    def __init__(self, run: TrainingRun, network: NucleusDetector, data: DrawnNuclei) -> None:
        self._run, self._network, self._data, self._best = run, network, data, -1.0

    def state_dict(self) -> dict[str, float]:
        return {"f1": self._best}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        self._best = state["f1"]

    def attach(self, trainer: Any) -> None:
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._validate)

    def _validate(self, trainer: Any) -> None:
        detect = self._network.eval().probabilities
        f1 = float(np.mean([detection_f1(detect(pixels)[1], mask) for pixels, mask in self._data.validation]))
        trainer.state.metrics = {"val_f1": f1}
        self._run.log_metrics(trainer.state.metrics)
        if f1 > self._best:
            self._best = f1
            self._run.keep(self._network, validation=trainer.state.metrics)
