"""Seam-free conversion of any region of a slide. Every interface gets its generated pixels from here."""

from __future__ import annotations

from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor

from gas_monai.data.sampling import spread
from gas_monai.errors import GasError
from gas_monai.geometry import Region, in_reading_order
from gas_monai.networks.encoders import to_pixels, to_tensor
from gas_monai.networks.generator import Generator
from gas_monai.runtime.devices import network_map, pick_device, pick_precision
from gas_monai.slides.marks import is_synthetic, notice_for
from gas_monai.slides.reader import Slide, slide_from_pixels
from gas_monai.slides.resample import read_padded
from gas_monai.slides.tiling import Tiler, Tiling
from gas_monai.slides.writer import BLOCK_PX

_CALIBRATION_CROPS = 32
_CALIBRATION_PX = 96


class Converter:
    """A generator with its settings. `open` fits it to one slide."""

    def __init__(
        self,
        network: Generator,
        tiler: Tiler,
        device: torch.device | str = "auto",
        precision: str = "auto",
        weights_sha256: str = "",
    ) -> None:
        self.network, self.tiler, self.weights_sha256 = network, tiler, weights_sha256
        self.device = pick_device(device)
        self.precision = pick_precision(self.device, precision)

    def open(self, slide: Slide) -> Conversion:
        return Conversion(self, self.tiler(slide))


class Conversion:
    """One slide's generator. Its statistics are fixed once, so a pixel is the same whichever region asks for it."""

    def __init__(self, converter: Converter, tiling: Tiling) -> None:
        if is_synthetic(tiling.slide.path):
            raise GasError(f"{tiling.slide.path}: is a generated image already. Name the frozen slide.")
        self.tiling, self.bounds, self.notice = tiling, tiling.grid.bounds, notice_for(converter.weights_sha256)
        self._device, self._dtype = converter.device, getattr(torch, converter.precision)
        self._gain, self._has_stained_glass = tiling.tissue.white_balance, tiling.tissue.has_stained_glass
        levels = torch.as_tensor(np.minimum(np.arange(256, dtype=np.float32)[:, None] * self._gain, 255)) / 127.5 - 1
        # One table lookup balances, scales and casts. OpenCV has no bfloat16, so it moves the bits as integers.
        self._input_table = (
            levels.to(self._dtype).view(torch.int16 if self._dtype.itemsize == 2 else torch.int32).numpy()[:, None]
        )
        with torch.no_grad():
            crops = to_tensor(np.minimum(self._sample() * self._gain, 255))
            self.calibrated = converter.network.to(self._device).calibrated(crops.to(self._device))
            self._network = self.calibrated.folded().to(self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _sample(self) -> np.ndarray:
        """Crops spread evenly over the tissue, the emptiest left out."""
        tissue, side = self.tiling.tissue, _CALIBRATION_PX
        rows, columns = np.nonzero(tissue.mask)
        scale = tissue.mpp / self.tiling.grid.mpp
        crops = []
        for index in spread(range(len(rows)), min(_CALIBRATION_CROPS, max(self.bounds.area // side**2, 1))):
            x = min(int(columns[index] * scale) - side // 2, self.bounds.width - side)
            y = min(int(rows[index] * scale) - side // 2, self.bounds.height - side)
            crops.append(self._read_mirrored(Region(max(x, 0), max(y, 0), side, side)))
        stained = np.array([(crop[..., 1] * self._gain[1] < 215).mean() for crop in crops])
        return np.stack(crops)[stained >= min(0.4, np.median(stained))]

    def _read_mirrored(self, region: Region) -> np.ndarray:
        """Beyond the slide's edge the network sees a mirror image, since white there would read as a tissue edge."""
        read = partial(self.tiling.slide.read, mpp=self.tiling.grid.mpp)
        return read_padded(read, self.bounds, region, cv2.BORDER_REFLECT)

    def read(self, region: Region) -> np.ndarray:
        """Generated RGB bytes of `region`, in pixels at 0.5 µm/px. White beyond the slide."""

        def inside(part: Region) -> np.ndarray:
            pixels = np.empty((part.height, part.width, 3), np.uint8)
            blocks = in_reading_order(part.split(BLOCK_PX))
            pairs = network_map(self.pair, blocks) if len(blocks) > 3 else map(self.pair, blocks)
            for block, (_, generated) in zip(blocks, pairs, strict=True):
                pixels[block.within(part)] = generated
            return pixels

        return read_padded(inside, self.bounds, region)

    def pair(self, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """Frozen and generated pixels of a region inside the slide, from one read and one pass of the network."""
        weights = self.tiling.tissue.feathered(region, self.tiling.grid.mpp)
        active = region if isinstance(weights, int) and weights else _bounding_box(weights, region)
        if not active.area:
            frozen = self.tiling.slide.read(region, self.tiling.grid.mpp)
            return frozen, frozen
        # Sizes in steps of 128 px keep few the kernels that oneDNN compiles and holds.
        active = active.aligned(128).clipped(region)
        around, seen = (part.aligned(self._network.stride).grown(self._network.halo) for part in (region, active))
        pixels = self._read_mirrored(around)
        frozen = pixels[region.within(around)]
        change = self._change(pixels[seen.within(around)], active.within(seen))
        if self._has_stained_glass:
            green = cv2.blur(cv2.extractChannel(pixels, 1), (5, 5))[region.within(around)]
            weights = np.minimum(weights, self.tiling.tissue.off_stained_glass(green, region, self.tiling.grid.mpp))
        if not isinstance(weights, int):
            share = weights[active.within(region)].astype(np.float32) / 255
            change = cv2.multiply(change, cv2.merge([share] * 3))
        generated = frozen.copy()
        generated[active.within(region)] = cv2.addWeighted(
            frozen[active.within(region)], 1, change, 127.5, 0, dtype=cv2.CV_8U
        )
        return frozen, generated

    @torch.inference_mode()
    def _change(self, pixels: np.ndarray, wanted: tuple[slice, slice]) -> np.ndarray:
        image = torch.from_numpy(cv2.LUT(pixels, self._input_table)).view(self._dtype).to(self._device)
        change = self._network.change(image[None].permute(0, 3, 1, 2))[0].permute(1, 2, 0)[wanted]
        result = change.to(torch.float32, memory_format=torch.contiguous_format).cpu().numpy()
        return result if (self._gain == 1).all() else cv2.multiply(result, (*(1 / self._gain).tolist(), 0))


def _bounding_box(weights: np.ndarray | int, region: Region) -> Region:
    x, y, width, height = (0, 0, 0, 0) if isinstance(weights, int) else cv2.boundingRect(weights)
    return Region(region.x + x, region.y + y, width, height)


class ConversionInferer(Inferer):
    """Converts a batch of images in memory, each as `gas convert` would convert it from a file."""

    def __init__(self, tiler: Tiler, precision: str = "auto") -> None:
        self.tiler, self.precision = tiler, precision

    def __call__(self, inputs: Tensor, network: Generator, *args: Any, **kwargs: Any) -> Tensor:
        converter = Converter(network, self.tiler, network.text_embedding.device, self.precision)
        conversions = (converter.open(slide_from_pixels(pixels, self.tiler.mpp)) for pixels in to_pixels(inputs))
        return to_tensor(np.stack([conversion.read(conversion.bounds) for conversion in conversions]))
