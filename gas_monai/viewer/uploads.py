"""Streamed uploads. A file gets its name only once it is whole and opens, and never takes another's."""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from starlette.concurrency import run_in_threadpool

from gas_monai.errors import GasError
from gas_monai.geometry import Region
from gas_monai.tables.inputs import IMAGE_SUFFIXES, dicom_series
from gas_monai.viewer.contents import open_at_any_scale, preview
from gas_monai.viewer.library import is_listed
from gas_monai.viewer.refusals import Conflict, Refusal, TooLarge

MAX_UPLOAD_BYTES = 20 * 10**9
_SPARE_BYTES = 200 * 10**6  # an upload must leave room for the readers' answers
_STAGING = ".gas-upload-"
_ONE_FILE_SUFFIXES = tuple(suffix for suffix in IMAGE_SUFFIXES if suffix not in (".mrxs", ".vms"))
_MAGIC = (b"II", b"MM", b"\x89P", b"\xff\xd8")


def remove_leftovers(folder: Path) -> None:
    """Of uploads under way when the server was killed."""
    for staging in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(staging, ignore_errors=True)


async def receive(folder: Path, name: str, length: int, chunks: AsyncIterator[bytes]) -> None:
    target = folder / name
    if target.suffix.lower() not in _ONE_FILE_SUFFIXES:
        raise Refusal(f"{name}: only {', '.join(_ONE_FILE_SUFFIXES)} files can be uploaded.")
    if (
        re.search(r"[/\\\x00-\x1f]", name)
        or name.startswith(".")
        or len(os.fsencode(name)) > 200
        or not is_listed(target)
    ):
        raise Refusal(f"{name}: choose a plain name of at most 200 bytes that does not end in 'label' or 'macro'.")
    if length > MAX_UPLOAD_BYTES:
        raise TooLarge(f"{name}: an upload may be at most {MAX_UPLOAD_BYTES // 10**9} GB.")
    if length + _SPARE_BYTES > shutil.disk_usage(folder).free:
        raise TooLarge(f"{name}: the server's disk has no room for it.")
    taken = Conflict(f"{name}: a slide of this name exists, and is never replaced. Rename the file.")
    if os.path.lexists(target):
        raise taken
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
        staged = Path(staging) / name
        with staged.open("wb") as file:
            async for chunk in chunks:
                await run_in_threadpool(file.write, chunk)
            file.flush()
            await run_in_threadpool(os.fsync, file.fileno())
        await run_in_threadpool(_verify, staged)
        try:
            os.link(staged, target)
        except FileExistsError:
            raise taken from None
        except OSError:  # some network shares have no links; claiming the name first is as safe
            target.touch(exist_ok=False)
            staged.replace(target)


def _verify(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(132)
    # An index file of a many-file format, whatever it is called, could point outside the folder.
    if not (start.startswith(_MAGIC) or start[128:] == b"DICM" or start.startswith(b"<?xml")):
        raise Refusal(f"{path.name}: is not a slide or image.")
    try:
        if dicom_series(path):
            _verify_part_of_series(path)
        else:
            preview(path, 256)
    except GasError as error:
        raise Refusal(str(error).replace(f"{path.parent}{os.sep}", "")) from error


def _verify_part_of_series(path: Path) -> None:
    """A level may be far too large for a preview, and a label or overview does not open without one."""
    import pydicom

    if "VOLUME" in pydicom.dcmread(path, stop_before_pixels=True).get("ImageType", ["VOLUME"]):
        with open_at_any_scale(path) as slide:
            bounds = slide.bounds(slide.mpp[0])
            slide.read(Region(bounds.right - 1, bounds.bottom - 1, 1, 1), slide.mpp[0])
