"""The ways of rendering a field that `gas evaluate` compares: generators, a stain baseline, and others' images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from gas_monai.errors import GasError
from gas_monai.generation.conversion import Converter
from gas_monai.generation.fields import Field, FieldSampler, by_entry
from gas_monai.generation.stain_baseline import StainBaseline
from gas_monai.slides.reader import open_slide
from gas_monai.tables.inputs import images_in
from gas_monai.tables.manifest import Entry, stem

_ENDINGS = ("", "_fake_B", "_fake")  # as CUT and CycleGAN name their results


class Method(Protocol):
    @property
    def title(self) -> str: ...

    def __call__(self, fields: Sequence[Field]) -> Iterable[np.ndarray | None]:
        """An image for each field, or None where the method has none."""


@dataclass(frozen=True)
class Unchanged:
    title: str = "Frozen input"

    def __call__(self, fields: Sequence[Field]) -> Iterable[np.ndarray]:
        return (field.pixels for field in fields)


@dataclass(frozen=True)
class Normalised:
    title: str
    normalise: StainBaseline

    def __call__(self, fields: Sequence[Field]) -> Iterable[np.ndarray]:
        return (self.normalise(field.pixels) for field in fields)


@dataclass(frozen=True)
class Generated:
    title: str
    converter: Converter
    sampler: FieldSampler

    def __call__(self, fields: Sequence[Field]) -> Iterable[np.ndarray]:
        return self.sampler.convert(fields, self.converter)


class FromFolder:
    """Another method's output: an image for each frozen one, of the same stem, and of its size or else at 0.5 µm/px."""

    def __init__(self, folder: Path, frozen: Sequence[Entry], sampler: FieldSampler) -> None:
        if not folder.is_dir():
            raise GasError(f"{folder}: no such folder. Name the one that holds the other method's images.")
        self.title, self._sampler = f"Images in {folder.absolute().name}", sampler
        self._files = {stem(file).casefold(): file for file in images_in(folder)}
        self._owners = {stem(entry.file).casefold(): entry.file for entry in frozen}
        for entry in frozen:
            if self._owners[stem(entry.file).casefold()] != entry.file:
                raise GasError(f"Two frozen images are named {stem(entry.file)}, so {folder} cannot hold both.")
            if self._file_for(entry) is None:
                raise GasError(f"{folder}: has no image for {entry.file.name}. Every method must render every image.")

    def _file_for(self, entry: Entry) -> Path | None:
        name = stem(entry.file).casefold()
        if self._owners.get(name, entry.file) != entry.file:  # testA/ and testB/ number their files alike
            return None
        return next((self._files[key] for end in _ENDINGS if (key := name + end.casefold()) in self._files), None)

    def __call__(self, fields: Sequence[Field]) -> Iterable[np.ndarray | None]:
        for entry, own in by_entry(fields):
            if (file := self._file_for(entry)) is None:
                yield from [None] * len(own)
                continue
            mpp = self._sampler.tiler.mpp
            with self._sampler.open(entry) as source, open_slide(file, mpp) as result:
                if (result.width, result.height) == (source.width, source.height):
                    result.mpp = source.mpp
                if result.bounds(mpp) != source.bounds(mpp):
                    raise GasError(
                        f"{file}: is {result.width} × {result.height} px, but {entry.file.name} is {source.width} × "
                        f"{source.height}. Have the other method keep each image's size."
                    )
                yield from (result.read(field.region, mpp) for field in own)


def numbered_where_equal(titles: Sequence[str]) -> list[str]:
    counts = Counter(titles)
    return [f"{t} ({titles[:i].count(t) + 1})" if counts[t] > 1 else t for i, t in enumerate(titles)]
