"""Random changes to RGB bytes (height, width, 3) at 0.5 µm/px, as MONAI transforms."""

from collections.abc import Hashable
from typing import Any

import cv2
import numpy as np
from monai.transforms import MapTransform, RandomizableTransform

from gas_monai.data.transforms import Item
from gas_monai.slides.tissue import CLEAR_GLASS


class RandomChange(RandomizableTransform, MapTransform):
    """Changes an item with probability `prob`, and all of its `keys` alike."""

    def __init__(self, keys: str | list[str], prob: float = 1.0) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)

    def __call__(self, data: Item) -> dict[Hashable, Any]:
        self.randomize(None)
        return {**data, **(self.changes(data) if self._do_transform else {})}

    def changes(self, data: Item) -> Item:
        raise NotImplementedError


class RandStaind(RandomChange):
    """Scales optical density, overall and by channel, as another lab's staining would. Glass stays as it is."""

    def __init__(self, keys: str | list[str], jitter: float = 0.1, prob: float = 1.0) -> None:
        super().__init__(keys, prob)
        self.jitter = jitter

    def changes(self, data: Item) -> Item:
        strength = np.exp(self.jitter * (1.5 * self.R.standard_normal() + self.R.standard_normal(3)))
        levels = np.arange(256.0)[:, None]
        table = np.where(levels < CLEAR_GLASS, CLEAR_GLASS * (levels / CLEAR_GLASS) ** strength, levels)
        return {key: cv2.LUT(data[key], np.round(table).astype(np.uint8)[:, None]) for key in self.keys}


class RandSoftend(RandomChange):
    """Blurs, by a σ in px between the two of `sigma`."""

    def __init__(self, keys: str | list[str], sigma: tuple[float, float] = (0.3, 0.9), prob: float = 1.0) -> None:
        super().__init__(keys, prob)
        self.sigma = sigma

    def changes(self, data: Item) -> Item:
        sigma = self.R.uniform(*self.sigma)
        return {key: cv2.GaussianBlur(data[key], (0, 0), sigma) for key in self.keys}


class RandScand(RandomChange):
    """Stores the image as a scanner would: in JPEG, and in `coarse_share` of cases at up to `coarsest` × the µm/px."""

    def __init__(
        self,
        keys: str | list[str],
        quality: tuple[int, int] = (65, 95),
        coarse_share: float = 0.0,
        coarsest: float = 2.0,
        prob: float = 1.0,
    ) -> None:
        super().__init__(keys, prob)
        self.quality, self.coarse_share, self.coarsest = quality, coarse_share, coarsest

    def changes(self, data: Item) -> Item:
        factor = self.R.uniform(1, self.coarsest) if self.R.random() < self.coarse_share else 1
        options = [cv2.IMWRITE_JPEG_QUALITY, int(self.R.uniform(*self.quality))]

        def scanned(image: np.ndarray) -> np.ndarray:
            small = cv2.resize(image[..., ::-1], None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            stored = cv2.imdecode(cv2.imencode(".jpg", small, options)[1], cv2.IMREAD_COLOR)
            return cv2.resize(stored[..., ::-1], image.shape[1::-1], interpolation=cv2.INTER_CUBIC)

        return {key: scanned(data[key]) for key in self.keys}
