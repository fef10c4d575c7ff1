"""Kills, full disks, rivals and absurd inputs: each ends in the right result or a clear error."""

import errno
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tifffile

from gas_monai.errors import GasError
from gas_monai.files import exclusive, write_text
from gas_monai.parallel import thread_map
from gas_monai.slides.phantom import save_slide
from tests.processes import running, wait_for
from tests.support import GAS, PLANTED_ENCODER, read_all, read_rows, tissue_field, write_tiff

COMMANDS = {"convert": [], "tile": [], "assess": [], "features": ["--encoder", PLANTED_ENCODER], "case": []}


def visible(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


@pytest.fixture(scope="module")
def long_slide(tmp_path_factory):
    return save_slide(tmp_path_factory.mktemp("long") / "long.tiff", np.tile(tissue_field(), (6, 10, 1)))


@pytest.mark.parametrize(
    ("command", "how"),
    [*((name, signal.SIGKILL) for name in ("convert", "assess", "features", "case")), ("convert", signal.SIGTERM)],
)
def test_a_killed_command_leaves_nothing_finished_and_a_rerun_completes(gas, long_slide, command, how):
    arguments = [command, long_slide, "-o", "out", *COMMANDS[command]]
    with running([*GAS, *arguments]) as process:
        wait_for(lambda: list(Path().glob("out/.*.tiff.job.lock" if command in ("convert", "case") else "out/.*.lock")))
        process.send_signal(how)
        assert process.wait(60) != 0
    assert visible("out") == []
    assert "skipped" not in gas(*arguments).out
    assert visible("out") == sorted(path.name for path in Path("out").iterdir()) != []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_is_a_clear_error_and_leaves_no_record(gas, small_slide, command):
    """A limit on file size fails writes partway, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        gas(command, small_slide, "-o", "out", *COMMANDS[command], fails="cannot be written")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (
        not list(Path("out").glob("*.json"))
        and not list(Path("out").glob(".*"))
        and not list(Path("out").glob("*.tiff"))
    )
    assert "skipped" not in gas(command, small_slide, "-o", "out", *COMMANDS[command]).out


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_text(Path("a.txt"), "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(GasError, match="No space left"):
        write_text(Path("a.txt"), "new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.txt", "old")]


def test_a_read_only_folder_is_a_clear_error(small_slide):
    Path("out").mkdir(mode=0o555)
    without_roots_privilege = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    result = subprocess.run(
        [*without_roots_privilege, *GAS, "tile", small_slide, "-o", "out"], capture_output=True, text=True
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "cannot be written (Permission denied)" in line


def test_two_commands_into_one_folder_do_the_work_once(long_slide):
    command = [*GAS, "convert", long_slide, "-o", "out"]
    with (
        running(command, stdout=subprocess.PIPE, text=True) as one,
        running(command, stdout=subprocess.PIPE, text=True) as other,
    ):
        said = [process.communicate(timeout=300)[0] for process in (one, other)]
        assert (one.returncode, other.returncode) == (0, 0)
    assert sorted("skipped" in text for text in said) == [False, True]
    assert read_all("out/long.tiff").shape == (3072, 5120, 3)


def test_a_lock_admits_one_holder_at_a_time():
    def count(_):
        with exclusive(Path("n").absolute()):
            Path("n").write_text(str(int(Path("n").read_text()) + 1))

    Path("n").write_text("0")
    list(thread_map(count, range(60), workers=4))
    assert Path("n").read_text() == "60"


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000"])
def test_one_corrupt_tile_stops_that_slide_alone(gas, phantom, small_slide, compression):
    path = write_tiff(
        "a.svs",
        phantom.pixels,
        None,
        (1, 4),
        "Aperio Image Library\n|MPP = 0.5",
        33005 if compression == "jpeg2000" else compression,
    )
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[0].dataoffsets[30]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(3000))
    gas("convert", path, small_slide, "-o", "out", fails="a.svs: damaged near")
    gas("assess", path, small_slide, "-o", "out", fails="a.svs: damaged near")
    assert all(not name.startswith("a.") for name in visible("out"))
    assert {row["source"] for row in read_rows("out/scores.csv")} == {"small.tiff"}


@pytest.mark.parametrize("tile", [None, (2048, 2048)])
def test_a_header_that_claims_a_million_pixels_a_side_is_refused_under_a_memory_cap(tile):
    if tile:
        tiles = iter([np.zeros((*tile, 3), np.uint8), *[None] * (489**2 - 1)])
        tifffile.imwrite("huge.tiff", tiles, shape=(10**6, 10**6, 3), dtype=np.uint8, tile=tile, compression="zlib")
    else:
        tifffile.imwrite("huge.tiff", tissue_field(), compression="zlib", metadata=None)
        with tifffile.TiffFile("huge.tiff", mode="r+") as tiff:
            for tag in ("ImageWidth", "ImageLength"):
                tiff.pages[0].tags[tag].overwrite(10**6)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    result = subprocess.run(
        [*GAS, "convert", "huge.tiff", "--mpp", "0.5", "-o", "out"],
        capture_output=True,
        text=True,
        preexec_fn=cap,
        timeout=120,
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "1000000 × 1000000" in line and visible("out") == []
