"""Writes a slide at 0.5 µm/px as lossless DICOM, as a scanner might. It runs in the Deploy environment."""

import sys

from wsidicom.codec import Jpeg2kSettings
from wsidicom.geometry import SizeMm
from wsidicom.metadata import Equipment, Image, Patient, Pyramid
from wsidicomizer import SourceIdentifier, WsiDicomizer
from wsidicomizer.metadata import WsiDicomizerMetadata

metadata = WsiDicomizerMetadata(
    patient=Patient(name="Müller^Anna"),
    equipment=Equipment(device_serial_number="SECRET"),
    pyramid=Pyramid(Image(pixel_spacing=SizeMm(0.0005, 0.0005)), []),
)
WsiDicomizer.convert(
    *sys.argv[1:], metadata, encoding=Jpeg2kSettings(levels=0), preferred_source=SourceIdentifier.OPENSLIDE
)
