"""The converted slide as DICOM WSI: a derived, synthetic series in the source's study."""

import copy
import logging
import shutil
from pathlib import Path
from typing import Any

import pydicom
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
    source = pydicom.dcmread(source_path, stop_before_pixels=True)
    source.decode()
    series, mm = generate_uid(), record["conversion"]["mpp"] / 1000

    def describe(dataset: Any, _: object) -> Any:
        for keyword in _INHERITED:
            if keyword in source:
                dataset[keyword] = copy.deepcopy(source[keyword])
        reference, instance = pydicom.Dataset(), pydicom.Dataset()
        instance.ReferencedSOPClassUID, instance.ReferencedSOPInstanceUID = source.SOPClassUID, source.SOPInstanceUID
        reference.SeriesInstanceUID, reference.ReferencedInstanceSequence = source.SeriesInstanceUID, [instance]
        dataset.update(
            {
                "SpecificCharacterSet": "ISO_IR 192",
                "SeriesInstanceUID": series,
                "SeriesDescription": "SYNTHETIC FFPE-like image, research use only",
                "DerivationDescription": notice_for(generator_of(converted)),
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
                _mark_derived(Path(file))
            shutil.rmtree(target, ignore_errors=True)
            staging.rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    log.info("%s: the synthetic slide as DICOM.", target)


def _mark_derived(path: Path) -> None:
    """wsidicom always calls the base level ORIGINAL. Padded, the two are as long, so it is edited in place."""
    with path.open("r+b") as file:
        pydicom.dcmread(file, stop_before_pixels=True)
        length = file.tell()
        file.seek(0)
        header = file.read(length)
        file.seek(0)
        file.write(header.replace(b"ORIGINAL\\PRIMARY\\VOLUME\\NONE", b"DERIVED\\PRIMARY\\VOLUME\\NONE "))
