"""A decoder that crashes. None of ours is known to, so one is made to for files of a certain name."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gas_monai import api
from gas_monai.errors import GasError
from gas_monai.parallel import thread_map
from gas_monai.slides.backends.isolated import isolating, shared_decoder
from gas_monai.slides.reader import open_slide
from tests.processes import serving
from tests.samples import GAS
from tests.tiffs import Layout, section

PIXELS = section()
CRASH = """
import ctypes
from gas_monai.slides.backends.tiff_pixels import TiffImage

def crashing(method):
    return lambda self, *rest: ctypes.string_at(0) if method.__name__ in self._path.name else method(self, *rest)

TiffImage.read, TiffImage.prepare = crashing(TiffImage.read), crashing(TiffImage.prepare)
"""


@pytest.fixture
def slides(tmp_path, monkeypatch):
    Path("sitecustomize.py").write_text(CRASH)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(api.__file__).parents[1])]))
    shared_decoder().close()
    yield [Layout(codec="lzw").write(f"{name}.tif", PIXELS) for name in ("a", "on-prepare", "on-read", "z")]
    shared_decoder().close()


def test_a_crash_costs_a_command_one_slide_by_name(slides):
    result = subprocess.run([*GAS, "tile", *slides, "-o", "out"], capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(f"{name}.tif: its decoder crashed (Segmentation fault)" in result.stderr for name in ("prepare", "read"))
    assert sorted(path.name for path in Path("out").glob("*.h5")) == ["a.h5", "z.h5"]


def test_a_crash_costs_a_cohort_in_python_one_slide(slides):
    with pytest.raises(GasError, match=r"1 of 2 inputs failed \(on-read\)"):
        api.tile(slides[2:], "out")
    assert Path("out/z.h5").exists()


def test_slides_that_are_being_read_meanwhile_are_unharmed(slides):
    def read(slide):
        try:
            return np.array_equal(slide.read(slide.bounds()), PIXELS)
        except GasError as error:
            return "crashed" in str(error) and "on-read.tif" in str(error)

    with isolating(), open_slide(slides[0]) as good, open_slide(slides[2]) as bad:
        assert all(thread_map(read, [good, good, bad, good] * 5, workers=4))


def test_the_viewer_outlives_a_crash(slides):
    with serving("serve", ".") as client:
        states = {slide["name"]: slide["state"] for slide in client.get("/api/slides").json()}
        assert (states["a.tif"], states["on-prepare.tif"], states["z.tif"]) == ("ready", "unreadable", "ready")
        assert client.process.poll() is None
