"""A slide as scanners write DICOM: a file for each level, and one for the label."""

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid

from gas_monai.geometry import Region
from gas_monai.slides.resample import shrink

_TILE_PX = 256


def _dataset(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def _write(path, pixels, mpp, image_type, series):
    height, width = pixels.shape[:2]
    bounds = Region(0, 0, width, height).aligned(_TILE_PX)
    padded = np.pad(pixels, ((0, bounds.height - height), (0, bounds.width - width), (0, 0)), constant_values=255)
    frames = [padded[tile.within(bounds)].tobytes() for tile in bounds.split(_TILE_PX)]
    measures = _dataset(PixelMeasuresSequence=[_dataset(PixelSpacing=[mpp / 1000] * 2)])
    dataset = _dataset(
        SOPClassUID=VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=series,
        ImageType=image_type.split(),
        DimensionOrganizationType="TILED_FULL",
        SharedFunctionalGroupsSequence=[measures],
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=1,
        Columns=_TILE_PX,
        Rows=_TILE_PX,
        NumberOfFrames=len(frames),
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        PixelData=b"".join(frames),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, pixels):
    """At 0.5 µm/px. Returns the label's file, which is black, then the coarse level's, then the fine level's."""
    folder.mkdir()
    series = generate_uid()
    return [
        _write(
            folder / "c.dcm", np.zeros((_TILE_PX, _TILE_PX, 3), np.uint8), 50, "ORIGINAL PRIMARY LABEL NONE", series
        ),
        _write(folder / "a.dcm", shrink(pixels, 8), 4, "DERIVED PRIMARY VOLUME RESAMPLED", series),
        _write(folder / "b.dcm", pixels, 0.5, "ORIGINAL PRIMARY VOLUME NONE", series),
    ]
