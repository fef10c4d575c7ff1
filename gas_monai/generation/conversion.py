"""Seam-free conversion of any region of a slide. Every interface gets its generated pixels from here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor, nn

from gas_monai.data.sampling import spread
from gas_monai.errors import GasError
from gas_monai.geometry import WORKING_MPP, Region, in_reading_order
from gas_monai.networks.encoders import to_pixels, to_tensor
from gas_monai.networks.generator import Generator
from gas_monai.runtime.encoding import Steps, Transform, as_batch
from gas_monai.runtime.kernels import choose_generator_kernels
from gas_monai.runtime.placement import Placed, Placement
from gas_monai.slides.colours import TISSUE_BELOW
from gas_monai.slides.marks import generator_name, is_synthetic, notice_for
from gas_monai.slides.reader import Slide, slide_from_pixels
from gas_monai.slides.resample import read_padded, resample
from gas_monai.slides.tiling import Tiler, Tiling
from gas_monai.slides.writer import BLOCK_PX
from gas_monai.tables.patients import Patients

_NEEDED_OF_A_NETWORK = ("calibrated", "folded", "change", "stride", "halo")
_CALIBRATION_CROPS = 32
_CALIBRATION_PX = 96


class Converter(Placed):
    """A generator with the steps around it. `open` fits it to one slide.

    Each block is read with a margin as wide as the network can see, and `margin_px` more for the other steps.
    """

    def __init__(
        self,
        network: Generator,
        tiler: Tiler,
        device: torch.device | str = "auto",
        precision: str = "auto",
        weights_sha256: str = "",
        preprocessing: Transform | None = None,
        inferer: Callable[..., Tensor] | None = None,
        postprocessing: Transform | None = None,
        margin_px: int = 0,
        edits: str = "",
        card: Mapping[str, Any] | None = None,
    ) -> None:
        if missing := [name for name in _NEEDED_OF_A_NETWORK if not hasattr(network, name)]:
            raise GasError(f"A generator needs {', '.join(missing)}, as gas_monai.networks.generator.Generator has.")
        self.network, self.tiler, self.weights_sha256, self.edits = network, tiler, weights_sha256, edits
        self.name, self.patients = generator_name(weights_sha256, edits), Patients(card or {})
        self.steps = Steps(preprocessing, inferer, postprocessing)
        self.margin_px = network.halo + -(-max(margin_px, 0) // network.stride) * network.stride
        self.placement = Placement(device, precision)

    def open(self, source: Slide | Tiling) -> Conversion:
        return Conversion(self, self.tiler(source))

    def require_working_scale(self, user: str) -> None:
        if self.tiler.mpp != WORKING_MPP:
            raise GasError(
                f"{user} works at {WORKING_MPP} µm/px, but Generation's tiler has an mpp of {self.tiler.mpp}."
            )


class SlideGenerator(nn.Module):
    """The network that an inferer is given: the generator as fitted to one slide, on float32 in [-1, 1].

    It sees the slide with its glass balanced to clear, and its change is scaled back to the slide's own tint.
    """

    def __init__(self, generator: Generator, crops: Tensor, white_balance: np.ndarray, placement: Placement) -> None:
        super().__init__()
        self._gain = None if (white_balance == 1).all() else crops.new_tensor(white_balance)
        self._dtype = placement.dtype
        with torch.no_grad():
            self.calibrated = generator.to(crops.device).calibrated(self._balanced(crops))
            self._folded = self.calibrated.folded().to(self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        choose_generator_kernels(self._folded, placement)

    def forward(self, image: Tensor) -> Tensor:
        change = self._folded.change(self._balanced(image).to(self._dtype)).float()
        if self._gain is None:
            return change.add_(image)
        return _from_rows(_as_rows(change).div_(self._gain.repeat(image.shape[3]))).add_(image)

    def _balanced(self, image: Tensor) -> Tensor:
        if self._gain is None:
            return image
        gain = self._gain.repeat(image.shape[3])
        return _from_rows(torch.addcmul(gain - 1, _as_rows(image), gain).clamp_max_(1))


def _as_rows(image: Tensor) -> Tensor:
    """(images, height, width × 3). torch is many times slower with a factor for each of three adjacent channels."""
    return image.permute(0, 2, 3, 1).flatten(2)


def _from_rows(rows: Tensor) -> Tensor:
    return rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)


class Conversion:
    """One slide's generator. Its statistics are fixed once, so a pixel is the same whichever region asks for it."""

    def __init__(self, converter: Converter, tiling: Tiling) -> None:
        if is_synthetic(tiling.slide.path):
            raise GasError(f"{tiling.slide.path}: is a generated image already. Name the frozen slide.")
        self.tiling, self.bounds, self.notice = tiling, tiling.grid.bounds, notice_for(converter.name)
        self.name, self.placement = converter.name, converter.placement
        self._converter, self._gain = converter, tiling.section.white_balance
        self._has_stained_glass = tiling.section.has_stained_glass
        crops = converter.steps.inputs(self._sample()).to(converter.device, torch.float32)
        self._network = SlideGenerator(converter.network, crops, self._gain, converter.placement)
        self.calibrated = self._network.calibrated

    def _sample(self) -> np.ndarray:
        """Crops spread evenly over the tissue, the emptiest left out."""
        tissue, side = self.tiling.section, _CALIBRATION_PX
        rows, columns = np.nonzero(tissue.mask)
        scale = tissue.mpp / self.tiling.grid.mpp
        crops = []
        for index in spread(range(len(rows)), min(_CALIBRATION_CROPS, max(self.bounds.area // side**2, 1))):
            x = min(int(columns[index] * scale) - side // 2, self.bounds.width - side)
            y = min(int(rows[index] * scale) - side // 2, self.bounds.height - side)
            crops.append(self._read_mirrored(Region(max(x, 0), max(y, 0), side, side)))
        stained = np.array([(crop[..., 1] * self._gain[1] < TISSUE_BELOW).mean() for crop in crops])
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
            pairs = self.placement.map(self.pair, blocks) if len(blocks) > 3 else map(self.pair, blocks)
            for block, (_, generated) in zip(blocks, pairs, strict=True):
                pixels[block.within(part)] = generated
            return pixels

        return read_padded(inside, self.bounds, region)

    def pair(self, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """Frozen and generated pixels of a region inside the slide, from one read and one pass of the network."""
        weights = self.tiling.section.feathered(region, self.tiling.grid.mpp)
        if self.tiling.tiler.roi and np.any(weights):
            weights = np.minimum(weights, self.tiling.inside_roi(region, self.tiling.grid.mpp) * np.uint8(255))
        active = region if isinstance(weights, int) and weights else _bounding_box(weights, region)
        if not active.area:
            frozen = self.tiling.slide.read(region, self.tiling.grid.mpp)
            return frozen, frozen
        # Sizes in steps of 128 px keep few the kernels that oneDNN compiles and holds.
        active = active.aligned(128).clipped(region)
        stride, margin = self._converter.network.stride, self._converter.margin_px
        around, seen = (part.aligned(stride).grown(margin) for part in (region, active))
        pixels = self._read_mirrored(around)
        frozen = pixels[region.within(around)]
        prediction, converted = self._through_the_steps(pixels[seen.within(around)], active.within(seen))
        if self._has_stained_glass:
            green = cv2.blur(cv2.extractChannel(pixels, 1), (5, 5))[region.within(around)]
            weights = np.minimum(weights, self.tiling.section.off_stained_glass(green, region, self.tiling.grid.mpp))
        if not isinstance(scanned := self.tiling.section.off_black(frozen, region, self.tiling.grid.mpp), int):
            weights = np.minimum(weights, scanned)
        if not isinstance(weights, int):
            share = weights[active.within(region)].astype(np.float32) / 255
            converted = _blended(frozen[active.within(region)], converted, prediction, share)
        generated = frozen.copy()
        generated[active.within(region)] = converted
        return frozen, generated

    def pair_on(self, tiling: Tiling, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """The same for a region of another bundle's tiling, which may have a scale or a reader of its own."""
        if (tiling.slide, tiling.grid.mpp) == (self.tiling.slide, self.tiling.grid.mpp):
            return self.pair(region)
        step = tiling.grid.mpp / self.tiling.grid.mpp
        generated = resample(lambda part: self.pair(part)[1], self.bounds, region, (step, step))
        return tiling.slide.read(region, tiling.grid.mpp), generated

    @torch.inference_mode()
    def _through_the_steps(self, pixels: np.ndarray, wanted: tuple[slice, slice]) -> tuple[Tensor, np.ndarray]:
        """What the inferer gives for the `wanted` part, and the bytes that postprocessing makes of that."""
        steps = self._converter.steps
        infer = partial(steps.inferred, network=self._network)
        (prediction,) = self.placement.run(infer, steps.inputs([pixels]).float())
        result = steps.postprocessed(prediction)
        if tuple(result.shape) == (3, *pixels.shape[:2]):
            result = to_pixels(as_batch([result])[0])
        if tuple(result.shape) != pixels.shape:
            raise GasError(
                f"The steps of Generation's inference.json must keep an image's size, but made {tuple(result.shape)} "
                f"of {pixels.shape}."
            )
        result = np.asarray(result)[wanted]
        if result.dtype != np.uint8:
            result = np.clip(np.rint(result), 0, 255).astype(np.uint8)
        return prediction[:, wanted[0], wanted[1]], result


def _blended(frozen: np.ndarray, converted: np.ndarray, prediction: Tensor, share: np.ndarray) -> np.ndarray:
    """`share` of the way from frozen to converted. Bytes that only round the `prediction` are not rounded twice."""
    values = prediction.movedim(0, -1).contiguous()
    if values.shape == frozen.shape and not cv2.norm(to_pixels(values.movedim(-1, 0)), converted, cv2.NORM_INF):
        change = cv2.addWeighted(values.numpy(), 127.5, frozen, -1, 127.5, dtype=cv2.CV_32F)
    else:
        change = cv2.subtract(converted, frozen, dtype=cv2.CV_32F)
    return cv2.add(frozen, cv2.multiply(change, cv2.merge([share] * 3)), dtype=cv2.CV_8U)


def _bounding_box(weights: np.ndarray | int, region: Region) -> Region:
    x, y, width, height = (0, 0, 0, 0) if isinstance(weights, int) else cv2.boundingRect(weights)
    return Region(region.x + x, region.y + y, width, height)


class ConversionInferer(Inferer):
    """Runs a generator that is fitted to a slide. A bare one it first fits to each image, as `gas convert` would."""

    def __init__(self, tiler: Tiler, precision: str = "auto") -> None:
        self.tiler, self.precision = tiler, precision

    def __call__(self, inputs: Tensor, network: Generator | SlideGenerator, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(network, SlideGenerator):
            return network(inputs)
        converter = Converter(network, self.tiler, network.text_embedding.device, self.precision)
        conversions = (converter.open(slide_from_pixels(pixels, self.tiler.mpp)) for pixels in to_pixels(inputs))
        return to_tensor(np.stack([conversion.read(conversion.bounds) for conversion in conversions]))
