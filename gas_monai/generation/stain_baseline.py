"""Classical stain normalisation from torchstain: what a generator has to beat."""

from collections.abc import Sequence

import numpy as np
from torchstain.base.normalizers import MacenkoNormalizer, ReinhardNormalizer

from gas_monai.errors import GasError

_METHODS = {"reinhard": ReinhardNormalizer, "macenko": MacenkoNormalizer}


class StainBaseline:
    """Fitted to pixels pooled from all of `targets`, so that no one image's stain decides it."""

    def __init__(self, method: str, targets: Sequence[np.ndarray]) -> None:
        if method not in _METHODS:
            raise GasError(f"{method!r} is not a stain baseline. Use {' or '.join(_METHODS)}.")
        rng = np.random.default_rng(0)
        self._normaliser = _METHODS[method](backend="numpy")
        self._normaliser.fit(np.stack([rng.choice(target.reshape(-1, 3), 4096) for target in targets]))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                result = self._normaliser.normalize(pixels)
        except (np.linalg.LinAlgError, IndexError):
            return pixels  # glass has no stain to normalise
        return np.ascontiguousarray(result[0] if isinstance(result, tuple) else result, np.uint8)
