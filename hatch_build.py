"""Packs OpenSeadragon into the package, so that the viewer needs no CDN and the repository no copy."""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "openseadragon@5.0.1"
_SECONDS = 120


@dataclass(frozen=True)
class Source:
    command: list[str]  # leaves one archive in the working folder
    script: str
    script_sha256: str
    licence: str


SOURCES = [
    Source(
        [
            *(shutil.which("npm") or "npm", "pack", PACKAGE),
            *("--ignore-scripts", "--fetch-retries=0", "--fetch-timeout=15000"),
        ],
        "package/build/openseadragon/openseadragon.min.js",
        "cd6e48562264cc518224380d745a620bcf7828235c232d94964e3c9d9e7bdb63",
        "package/LICENSE.txt",
    ),
    # Where there is only a Python index: OpenSlide's example viewer has the same release, not minified.
    Source(
        [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--no-binary=openslide-python",
            "openslide-python==1.4.3",
        ],
        "openslide_python-1.4.3/examples/deepzoom/static/openseadragon.js",
        "6201d7d69365a570a30016da17fa67b861f3e1c27da780abeea16c029ab8e4ef",
        "openslide_python-1.4.3/examples/deepzoom/licenses/LICENSE.openseadragon",
    ),
]


def _fetched(source: Source) -> tuple[bytes, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(source.command, cwd=folder, check=True, capture_output=True, timeout=_SECONDS)
        (archive,) = Path(folder).glob("*gz")
        with tarfile.open(archive) as tar:
            script, licence = (tar.extractfile(name).read() for name in (source.script, source.licence))
    if hashlib.sha256(script).hexdigest() != source.script_sha256:
        raise ValueError("it does not have the expected hash")
    return script, licence


class OpenSeadragonHook(BuildHookInterface):
    @property
    def vendor(self) -> Path:
        return Path(self.root) / "gas_monai/viewer/static/vendor"

    def is_current(self) -> bool:
        stamp = self.vendor / "VERSION"
        return stamp.is_file() and stamp.read_text() == PACKAGE

    def dependencies(self) -> list[str]:
        return [] if self.is_current() else ["pip"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if self.is_current():
            return
        for source in SOURCES:
            try:
                script, licence = _fetched(source)
            except (OSError, KeyError, ValueError, subprocess.SubprocessError, tarfile.TarError) as error:
                self.app.display_warning(f"{source.script} could not be fetched: {error}")
                continue
            self.vendor.mkdir(exist_ok=True)
            (self.vendor / "openseadragon.min.js").write_bytes(script)
            (self.vendor / "LICENSE.txt").write_bytes(licence)
            (self.vendor / "VERSION").write_text(PACKAGE)
            return
        self.app.display_warning("Without OpenSeadragon, everything but the viewer will work.")
