"""The prospective study's rules."""

import shutil
import time
from pathlib import Path

import pytest

from gas_monai import api
from gas_monai.errors import GasError
from gas_monai.slides.phantom import draw_phantom
from gas_monai.viewer.closings import PROSPECTIVE, set_closed
from gas_monai.viewer.readers import People, Visitor
from gas_monai.viewer.refusals import Conflict
from tests.viewer.helpers import Study

NAMES = "case1.svs", "Case2.svs", "anna/HE1.tiff", "ben/HE1.tiff"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Slides of one size and outline, so that only their tissue tells them apart."""
    folder = tmp_path_factory.mktemp("drawn")
    for seed, name in enumerate(NAMES):
        (folder / name).parent.mkdir(exist_ok=True)
        draw_phantom(600, 500, seed).save(folder / "new.tiff").rename(folder / name)
    return folder


@pytest.fixture
def study(drawn):
    return Study(shutil.copytree(drawn, "slides"))


def test_a_slide_keeps_its_reads_when_it_moves_and_leaves_none_to_its_namesake(study):
    study.read_twice("case1.svs", "Li")
    Path("slides/case1.svs").rename("slides/anna/done.svs")
    Path("slides/Case2.svs").rename("slides/case1.svs")
    with pytest.raises(Conflict, match="locked"):
        study.read("anna/done.svs", "Li", diagnosis="malignant")
    assert study.state("case1.svs", "Li") | {"frozen": None, "locked": False} == study.state("case1.svs", "Li")
    assert study.rows("slide", "stage") == [("anna/done.svs", "frozen"), ("anna/done.svs", "converted")]


@pytest.mark.parametrize("slide_comes_later", [False, True])
def test_a_generated_copy_of_any_name_counts_for_its_slide_alone(study, slide_comes_later):
    api.convert("slides/case1.svs", "made/x.png")
    shutil.copy("made/x.png", "slides/anything.png")
    if not slide_comes_later:
        assert study.state("case1.svs", "Li")["at_stake"]
    assert study.state("anything.png", "Li")["at_stake"]
    study.exposures.note_copy(study.file("anything.png"), Visitor("Li"))
    assert [study.state(name, "Li")["locked"] for name in NAMES] == [True, False, False, False]
    study.read("case1.svs", "Wu")
    assert not study.state("anything.png", "Wu")["at_stake"]


def test_a_corrected_name_keeps_its_locks_and_reads(study):
    study.read_twice("case1.svs", "Dr Lee", "b")
    study.convert("Case2.svs", "Dr Lee", "elsewhere")
    assert study.state("case1.svs", "Dr Li", "b")["doubt"]["reader"] == "Dr Lee"
    with pytest.raises(Conflict, match="Say first"):
        study.read("case1.svs", "Dr Li", browser="b")
    study.reads.settle(study.file("case1.svs"), Visitor("Dr Li", "b"), "Dr Lee", same=True)
    assert study.state("Case2.svs", "dr li", "a third")["locked"]
    assert study.rows("reader") == [("Dr Li",)] * 2

    with study.database.transaction() as connection:  # it was a slip
        People(connection).say(Visitor("Dr Lee"), Visitor("Dr Li"), same=False)
    assert study.rows("reader") == [("Dr Lee",)] * 2 and not study.state("Case2.svs", "Dr Li")["locked"]


def test_two_names_that_both_have_reads_stay_two_readers(study):
    study.read_twice("case1.svs", "Li", "b")
    study.read("Case2.svs", "Wu", browser="b")
    with pytest.raises(Conflict, match="two readers"):
        study.reads.settle(study.file("case1.svs"), Visitor("Wu", "b"), "Li", same=True)


def test_pixels_seen_with_no_name_are_charged_only_to_one_who_owns_to_them(study):
    for name in NAMES[:2]:
        study.convert(name, "", "b")
    study.reads.settle(study.file("case1.svs"), Visitor("Next", "b"), "", same=False)
    study.read("case1.svs", "Next", browser="b")
    study.reads.settle(study.file("case1.svs"), Visitor("Peeker", "b"), "", same=True)
    assert [study.state(name, "Peeker", "b")["locked"] for name in NAMES[:2]] == [True, False]
    assert study.rows("reader", "seen_here_by") == [("Next", "(no name)")]


def test_reads_are_only_added_and_a_repeated_save_adds_none(study):
    study.read("case1.svs", "Li", diagnosis="malignant")
    study.read_twice("case1.svs", "Li")
    study.read("case1.svs", "Li")
    for _ in range(2):
        study.read("case1.svs", "Li", "converted", "benign", 2)
    assert study.rows("diagnosis", "changes") == [("benign", "1"), ("benign", "1")]
    assert study.rows("status", history=True) == [("replaced",), ("counted",)] * 2
    with pytest.raises(GasError, match="append-only"):
        study.database.query("DELETE FROM reads")


def test_a_slide_whose_results_were_shown_takes_no_more_reads(study):
    study.read_twice("case1.svs", "Li")
    set_closed(study.database, PROSPECTIVE, True)
    assert study.state("Case2.svs", "Li")["sealed"]
    set_closed(study.database, PROSPECTIVE, False)
    study.read("Case2.svs", "Li")
    for reader, stage in (("Li", "converted"), ("Wu", "frozen")):
        with pytest.raises(Conflict, match="closed"):
            study.read("case1.svs", reader, stage)


def test_seconds_are_the_time_on_screen_by_the_servers_clock(study, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr("gas_monai.viewer.reads.time.time", lambda: clock[0])

    def after(seconds, is_leaving=False):
        clock[0] += seconds
        study.reads.tick(study.file("case1.svs"), Visitor("Li"), is_leaving)

    for seconds in (0, 5, 5):
        after(seconds)
    study.read("case1.svs", "Li", diagnosis="malignant")
    after(2, is_leaving=True)
    after(3600)
    after(3)
    study.read("case1.svs", "Li")
    study.convert("case1.svs", "Li")
    after(4)
    study.read("case1.svs", "Li", "converted")
    assert study.rows("seconds", history=True) == [("10.0",), ("15.0",), ("4.0",)]


def test_classes_in_other_capitals_are_the_same_classes(study):
    study.read_twice("case1.svs", "Li")
    Path("r.csv").write_text("slide_id,label\ncase1,malignant\n")
    restarted = Study("slides", ["BENIGN", "Malignant"], "r.csv")
    assert restarted.results.summary()["all"]["accuracy"]["converted"].value == 1
    assert restarted.state("case1.svs", "Li")["frozen"]["diagnosis"] == "BENIGN"


@pytest.mark.parametrize(
    ("table", "references", "problems"),
    [
        ("slide_id,label\n", "----", []),
        ("slide_id,label\nCase1,Benign\ncase2.SVS,malignant\n", "bm--", []),
        ("Slide ID;Reference\ncase1;pending\nCase2;NA\nben\\he1;benign\n", "---b", ["'pending'", "'NA'"]),
        ("slide_id,label\nHE1,benign\ncase9,benign\n", "----", ["ambiguous", "matches no slide"]),
        ("case_id,slide_id,label\nanna,HE1,benign\nBen,HE1,malignant\n", "--bm", []),
        ("path,label\nslides/anna/HE1.tiff,benign\nD:\\scans\\case1.svs,malignant\n", "m-b-", []),
        ("slide_id,label\ncase1,benign\ncase1.svs,malignant\ncase1,benign\n", "----", ["disagrees"] * 2),
    ],
)
def test_the_reference_as_people_type_it(study, table, references, problems):
    for name in NAMES:
        study.read(name, "Li")
    Path("r.csv").write_text(table)
    study = Study("slides", reference="r.csv")
    found = dict(study.rows("slide", "reference"))
    assert "".join(found[name][:1] or "-" for name in NAMES) == references
    listed = study.results.summary()["problems"]
    assert len(listed) == len(problems) + references.count("-")
    assert all(words in line for words, line in zip(problems, listed, strict=False))


def test_a_reference_that_cannot_be_read_for_now_blocks_nothing(study):
    Path("r.csv").write_text("slide_id,label\n")
    study = Study("slides", reference="r.csv")
    study.read("case1.svs", "Li")
    Path("r.csv").unlink()
    assert study.rows("reader") == [("Li",)] and "no such file" in study.results.summary()["problems"][0]
