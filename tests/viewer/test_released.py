"""A folder that release 0.1.0 served, with its database and the reads as that release exported them."""

import zipfile
from pathlib import Path

import pytest

from gas_monai.viewer.readers import Visitor
from gas_monai.viewer.studies import Studies
from tests.samples import RELEASED, read_rows
from tests.viewer.helpers import Study


@pytest.fixture
def study():
    with zipfile.ZipFile(RELEASED / "viewer.zip") as archive:
        archive.extractall("slides")
    return Study("slides")


def test_every_read_is_exported_as_before_even_of_a_slide_that_is_gone(study):
    before = read_rows("slides/exported.csv")
    assert len(before) == 5 and study.rows(*before[0]) == [tuple(row.values()) for row in before]
    assert study.results.summary()["all"]["pairs"] == 2


def test_locks_and_scales_hold_and_now_follow_the_content(study):
    for name in ("p1/a.tiff", "no scale.jpg"):
        Path("slides", name).rename(f"slides/moved{Path(name).suffix}")
    study = Study("slides")
    states = [study.state("moved.tiff", reader) for reader in ("dr li", "Peeker", "Müller")]
    assert [(state["locked"], bool(state["frozen"])) for state in states] == [
        (True, True),
        (True, False),
        (False, True),
    ]
    assert study.state("moved.tiff", "Next", "b2")["doubt"]["reader"] == ""
    assert study.library.facts(study.file("moved.jpg"))["mpp"] == 0.25


def test_a_blinded_study_goes_on_and_counts_against_first_reads(study):
    studies = Studies(study.database, study.exposures)
    assert studies.progress(1, Visitor("half"))["position"] == 2
    assert [line.partition(",")[0] for line in studies.export(1).splitlines()] == ["reader", *["R3"] * 4]
    assert [study.state("studied.tiff", reader)["locked"] for reader in ("Half", "New")] == [True, False]
    studies.picture(1, Visitor("New"), 0)
    assert study.state("studied.tiff", "New")["locked"]
