"""The converted slide as DICOM WSI: a derived, synthetic series in the source's study."""

import copy
import logging
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydicom
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid
from wsidicom.codec import Jpeg2kSettings, JpegSettings
from wsidicom.geometry import SizeMm
from wsidicom.metadata import Image, Pyramid
from wsidicomizer import SourceIdentifier, WsiDicomizer
from wsidicomizer.metadata import WsiDicomizerMetadata

from gas_monai import SYNTHETIC_NOTICE, __version__
from gas_monai.files import exclusive, fingerprint, read_record
from gas_monai.slides.marks import generator_of, notice_for
from gas_monai.tables.manifest import stem

# What files a series under its patient, study and specimen. Nothing about the scanner is among them.
_INHERITED = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
    *("ContainerIdentifier", "SpecimenDescriptionSequence"),
)

log = logging.getLogger(__name__)


def write_derived_series(source_path: Path, folder: Path) -> None:
    """From what `gas case` wrote into `folder` for the source, if it finished."""
    record = read_record(folder / f"{stem(source_path)}.case.json")
    if not source_path.is_file() or record.get("source_fingerprint") != fingerprint(source_path):
        return
    converted, target = folder / f"{stem(source_path)}.tiff", folder / f"{stem(source_path)}.dicom"
    source, notice = _full_resolution(source_path), notice_for(generator_of(converted))
    source.decode()
    series, mm = generate_uid(), record["conversion"]["mpp"] / 1000

    def describe(dataset: Any, _: object) -> Any:
        for keyword in _INHERITED:
            if keyword in source:
                dataset[keyword] = copy.deepcopy(source[keyword])
        reference = _item(
            SeriesInstanceUID=source.SeriesInstanceUID, ReferencedInstanceSequence=[_reference_to(source)]
        )
        dataset.update(
            {
                "SpecificCharacterSet": "ISO_IR 192",
                "SeriesInstanceUID": series,
                "SeriesDescription": "SYNTHETIC FFPE-like image, research use only",
                "DerivationDescription": notice,
                "ImageComments": SYNTHETIC_NOTICE,
                "SyntheticData": "YES",
                "ReferencedSeriesSequence": [reference],
                "Manufacturer": "gas-monai",
                "SoftwareVersions": __version__,
            }
        )
        return dataset

    staging = folder / f".{target.name}.partial"
    with exclusive(target):
        shutil.rmtree(staging, ignore_errors=True)
        try:
            files = WsiDicomizer.convert(
                converted,
                staging,
                metadata=WsiDicomizerMetadata(pyramid=Pyramid(Image(pixel_spacing=SizeMm(mm, mm)), [])),
                metadata_post_processor=describe,
                encoding=Jpeg2kSettings(levels=0) if record["settings"]["lossless"] else JpegSettings(quality=95),
                preferred_source=SourceIdentifier.OPENSLIDE,
                include_thumbnail=False,
            )
            for file in files:
                _mark_derived(Path(file), _derivation(source, notice))
            shutil.rmtree(target, ignore_errors=True)
            staging.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    log.info("%s: the synthetic slide as DICOM.", target)


def _full_resolution(path: Path) -> Any:
    """The header of the series' finest level, which was converted whichever of its files was named."""
    headers = [pydicom.dcmread(path, stop_before_pixels=True)]
    for file in (file for file in path.parent.iterdir() if file.is_file()):
        with suppress(InvalidDicomError, OSError):
            header = pydicom.dcmread(file, stop_before_pixels=True)
            headers += [header] * (header.get("SeriesInstanceUID") == headers[0].SeriesInstanceUID)
    return max(headers, key=lambda header: ("VOLUME" in header.ImageType, header.TotalPixelMatrixColumns))


def _item(**elements: Any) -> Any:
    item: Any = pydicom.Dataset()
    item.update(elements)
    return item


def _reference_to(source: Any, **more: Any) -> Any:
    return _item(ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID, **more)


def _derivation(source: Any, notice: str) -> Any:
    """The Derivation Image functional group, which PS3.3 A.32.8.4 asks of an image derived from another."""

    def code(value: str, meaning: str, scheme: str = "DCM") -> Any:
        return _item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)

    purpose = code("121322", "Source image for image processing operation")
    return _item(
        DerivationDescription=notice,
        # The standard's list, which may be extended, has no code for a generative model.
        DerivationCodeSequence=[code("FFPE-LIKE", "Synthetic FFPE-like conversion", "99GASMONAI")],
        SourceImageSequence=[_reference_to(source, PurposeOfReferenceCodeSequence=[purpose])],
    )


def _mark_derived(path: Path, derivation: Any) -> None:
    """wsidicom always calls the base level ORIGINAL, and writes functional groups of its own alone."""
    rewritten = path.with_suffix(".derived")
    with path.open("rb") as old, rewritten.open("wb") as new:
        header = pydicom.dcmread(old, stop_before_pixels=True)
        (shared,) = header.SharedFunctionalGroupsSequence
        shared.DerivationImageSequence = [derivation]
        header.ImageType[0] = shared.WholeSlideMicroscopyImageFrameTypeSequence[0].FrameType[0] = "DERIVED"
        header.save_as(new)
        shutil.copyfileobj(old, new)  # the frames, whose offsets count from the first of them
    rewritten.replace(path)
