"""Kills, full disks, rivals and absurd inputs: each ends in the right result or a clear error."""

import errno
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

from gas_monai.bundle import SUPPORT
from gas_monai.errors import GasError
from gas_monai.files import exclusive, write_text
from gas_monai.geometry import Region
from gas_monai.parallel import thread_map
from gas_monai.slides.reader import open_slide
from tests.aperio import write_aperio
from tests.processes import ROOT, running, wait_for
from tests.samples import (
    GAS,
    PLANTED_ENCODER,
    bundle_command,
    read_all,
    read_json,
    read_rows,
    tissue_field,
    unpaired_folders,
    write_tiff,
)


def visible(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def sparse_slide(path, side, tissue_side):
    return write_aperio(path, tissue_field(), Region(600, 600, tissue_side, tissue_side), (side, side), 0.5)


@pytest.fixture(scope="module")
def long_slide(tmp_path_factory):
    return sparse_slide(tmp_path_factory.mktemp("long") / "long.svs", 5120, 4000)


@pytest.fixture
def commands(planted, classifier):
    """Every command that writes, up to the place of its output folder, for a given slide."""
    tiles, encoder = unpaired_folders(Path("tiles")), ["--encoder", PLANTED_ENCODER]

    def for_slide(slide):
        options = {
            "tile": [slide],
            "convert": [slide],
            "assess": [slide],
            "features": [slide, *encoder],
            "classify": [slide, "--weights", classifier],
            "case": [slide],
            "evaluate": [tiles / "trainA", "--ffpe", tiles / "trainB", "--no-quality", *encoder],
            "crossval": [planted[0] / "bags", "--train-on", "frozen", "--folds", 2, "--epochs", 20],
            "compare": [classifier / "predictions.csv"] * 2,
            "study": [planted[0] / "slides.csv", "--patches", 8],
        }
        return {"init": ["init"], "demo": ["demo"]} | {n: [n, *map(str, rest), "-o"] for n, rest in options.items()}

    return for_slide


def kill_once_there_is(pattern, arguments, how=signal.SIGKILL):
    with running([*GAS, *arguments]) as process:
        wait_for(lambda: list(Path().glob(pattern)) or process.poll() is not None)
        assert process.poll() is None
        process.send_signal(how)
        assert process.wait(60) != 0


@pytest.mark.parametrize(
    ("command", "how"),
    [
        *((name, signal.SIGKILL) for name in ("tile", "convert", "assess", "features", "classify", "case", "evaluate")),
        ("convert", signal.SIGTERM),
    ],
)
def test_a_killed_command_leaves_nothing_finished_and_a_rerun_completes(gas, commands, long_slide, command, how):
    slide = sparse_slide(Path("longer.svs"), 18_000, 17_000) if command == "tile" else long_slide
    arguments = [*commands(slide)[command], "out"]
    kill_once_there_is("out/.*.tiff.job.lock" if command in ("convert", "case") else "out/.*.lock", arguments, how)
    assert visible("out") == []
    assert "skipped" not in gas(*arguments).out
    assert visible("out") == sorted(path.name for path in Path("out").iterdir() if path.suffix != ".made") != []


def test_a_cross_validation_killed_twice_ends_as_an_unbroken_one(gas, commands):
    arguments = commands(None)["crossval"]
    for moment in ("runs/.mlflow.db.*.lock", "out/fold-1/model.pt"):
        kill_once_there_is(moment, [*arguments, "out"])
        assert "predictions.csv" not in visible("out")
    gas("classify", "out/fold-0/model.pt", "-o", "classified", "--weights", "out", fails="did not finish")
    gas(*arguments, "out")
    gas(*arguments, "unbroken")
    assert read_rows("out/predictions.csv") == read_rows("unbroken/predictions.csv")


def test_a_killed_study_is_absent_and_can_be_built_again(gas, commands):
    arguments = [*commands(None)["study"], "out"]
    kill_once_there_is("out/.gas/viewer.db", arguments)
    assert "32 patches" in gas(*arguments).out


def test_a_full_disk_is_a_clear_error_and_a_rerun_with_room_completes(commands, small_slide):
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "."]).returncode
    ):
        pytest.skip("no small disk can be mounted here")
    each = commands(small_slide)
    trials = [*((4, arguments) for arguments in each.values()), (200, each["convert"]), (2000, each["crossval"])]
    subprocess.run(["unshare", "-rm", sys.executable, ROOT / "tests/full_disk.py", json.dumps(trials)], check=True)
    for (_, (command, *_)), outcome in zip(trials, read_json("outcomes.json"), strict=True):
        (line,) = (line for line in outcome["said"].splitlines() if line.startswith("error"))
        assert re.search(r"disk/\d+\S*: .*(No space left|disk is full)", line), command
        assert (outcome["status"], outcome["again"]) == (1, 0), command
        assert not [
            name
            for name in outcome["left"]
            if re.search(r"^\..*(?<!made)$|\.tiff$|\.html$|^predictions|^small.*\.json$", name)
        ]


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_text(Path("a.txt"), "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(GasError, match="No space left"):
        write_text(Path("a.txt"), "new")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("a.txt", "old")]


def test_a_read_only_folder_is_a_clear_error(commands, small_slide):
    Path("out").mkdir(mode=0o555)
    # A study of a read-only folder is stored under the user's home.
    every = [[*arguments, "out"] for name, arguments in commands(small_slide).items() if name != "study"]
    program = f"from gas_monai.cli.main import main; assert all(main(arguments) == 1 for arguments in {every})"
    without_roots_privilege = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    result = subprocess.run([*without_roots_privilege, sys.executable, "-c", program], capture_output=True, text=True)
    errors = [line for line in result.stderr.splitlines() if line.startswith("error")]
    assert result.returncode == 0 and len(errors) == len(every)
    assert all(re.search(r"out\S*: .*Permission denied", line) for line in errors), errors


def test_two_commands_into_one_folder_do_the_work_once(long_slide):
    command = [*GAS, "convert", long_slide, "-o", "out"]
    with (
        running(command, stdout=subprocess.PIPE, text=True) as one,
        running(command, stdout=subprocess.PIPE, text=True) as other,
    ):
        said = [process.communicate(timeout=300)[0] for process in (one, other)]
        assert (one.returncode, other.returncode) == (0, 0)
    assert sorted("skipped" in text for text in said) == [False, True]
    assert read_all("out/long.tiff").shape == (5120, 5120, 3)


def test_two_trainings_that_start_at_once_share_a_new_store(quick):
    command = bundle_command(SUPPORT, ["train.json"], **quick[SUPPORT])
    with running(command) as one, running(command) as other:
        assert (one.wait(300), other.wait(300)) == (0, 0)
    assert len(list(Path().glob("runs/*/model.pt"))) == 2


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


def under_a_memory_cap(*arguments):
    def cap():
        # This counts what is reserved and never touched, so it lies above the 2 GiB of resident memory.
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)

    threads = {"OMP_NUM_THREADS": "2"}  # each has a stack and feature maps of its own
    return subprocess.run([*GAS, *arguments], capture_output=True, text=True, preexec_fn=cap, env=os.environ | threads)


def test_a_slide_of_ten_sections_area_converts_under_a_memory_cap():
    result = under_a_memory_cap("convert", sparse_slide(Path("large.svs"), 95_000, 3000), "-o", "out.tiff")
    assert result.returncode == 0, result.stderr
    with open_slide("out.tiff") as converted:
        assert converted.bounds() == Region(0, 0, 95_000, 95_000)
        assert (
            converted.read(Region(1000, 1000, 64, 64)).std() > 10 > converted.read(Region(94_000, 94_000, 64, 64)).std()
        )
    assert read_json("out.tiff.json")["tiles_converted"] >= 36


def test_a_slide_of_one_enormous_tile_is_refused():
    tifffile.imwrite(
        "a.tiff", iter([b"x"]), shape=(32768, 32768, 3), dtype=np.uint8, tile=(32768,) * 2, compression="zlib"
    )
    with pytest.raises(GasError, match="its tiles of 32768 × 32768 px"):
        open_slide("a.tiff", 0.5)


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
    result = under_a_memory_cap("convert", "huge.tiff", "--mpp", "0.5", "-o", "out")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "1000000 × 1000000" in line and visible("out") == []
