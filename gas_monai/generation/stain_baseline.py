"""Classical stain normalisation from torchstain: what a generator has to beat."""

from collections.abc import Sequence

import cv2
import numpy as np
from torchstain.base.normalizers import MacenkoNormalizer, ReinhardNormalizer

from gas_monai.errors import GasError
from gas_monai.stats.faithfulness import looks_like_glass

_METHODS = {"reinhard": ReinhardNormalizer, "macenko": MacenkoNormalizer}
_FEWEST_PX = 100


class StainBaseline:
    """Measures and changes tissue alone. It is fitted to all of `targets`, so that no one image's stain decides it."""

    def __init__(self, method: str, targets: Sequence[np.ndarray]) -> None:
        if method not in _METHODS:
            raise GasError(f"{method!r} is not a stain baseline. Use {' or '.join(_METHODS)}.")
        tissue = [pixels for target in targets if len(pixels := target[~looks_like_glass(target)])]
        if not tissue:
            raise GasError("The FFPE images hold nothing but glass. Supply images of tissue.")
        rng = np.random.default_rng(0)
        self._normaliser = _METHODS[method](backend="numpy")
        self._normaliser.fit(np.stack([rng.choice(pixels, 4096) for pixels in tissue]))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        is_tissue = ~looks_like_glass(pixels)
        if is_tissue.sum() < _FEWEST_PX:
            return pixels
        try:
            with np.errstate(all="ignore"):
                result = self._normaliser.normalize(pixels[is_tissue][None])
        except (np.linalg.LinAlgError, IndexError):
            return pixels  # too faint for Macenko's method to find two stains
        normalised = pixels.copy()
        normalised[is_tissue] = (result[0] if isinstance(result, tuple) else result)[0]
        share = cv2.blur(is_tissue.astype(np.float32), (5, 5))
        return cv2.blendLinear(normalised, pixels, share, 1 - share)
