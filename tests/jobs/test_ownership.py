"""A command replaces only what gas-monai made for the same source."""

import shutil
from pathlib import Path

import pytest

from gas_monai import api
from gas_monai.errors import GasError
from gas_monai.files import write_text
from gas_monai.jobs.records import companion_records, once
from gas_monai.ownership import SharedFiles
from gas_monai.report.comparison import compare
from tests.samples import PLANTED_ENCODER, RELEASED, RELEASED_GENERATOR, read_rows, save_image, tissue_field, write_rows


def job(source="s.svs", names=("s.a",), record="s.tiles.json", then=None, **settings):
    outputs = [Path("out", name) for name in names]

    def work():
        for output in outputs:
            write_text(output, Path(source).read_text() + str(settings))
        if then:
            then()
        return {}

    return once(Path(source), Path("out", record), {"text": Path(source).read_text(), **settings}, outputs, work)


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def source():
    Path("s.svs").write_text("scan")
    Path("out").mkdir()


@pytest.mark.parametrize("name", ["s.a", "s.tiles.json"])
@pytest.mark.parametrize("ran_before", [False, True])
def test_a_users_file_or_a_users_edit_is_never_replaced(name, ran_before):
    if ran_before:
        job()
    Path("out", name).write_text("mine")
    with pytest.raises(GasError, match="would be lost"):
        job(setting=1)
    assert Path("out", name).read_text() == "mine"


def test_a_file_that_appears_during_the_work_is_not_replaced():
    def work():
        Path("out/s.a").write_text("mine")
        write_text(Path("out/s.a"), "ours")

    with pytest.raises(GasError, match="would be lost"):
        once(Path("s.svs"), Path("out/s.tiles.json"), {}, [Path("out/s.a")], work)
    assert [(file.name, file.read_text()) for file in Path("out").iterdir()] == [("s.a", "mine")]


def test_an_interrupted_job_replaces_its_own_files_and_a_namesakes_job_does_not():
    with pytest.raises(KeyboardInterrupt):
        job(then=interrupt)
    Path("other").mkdir()
    Path("other/s.svs").write_text("another scan")
    with pytest.raises(GasError, match="would be lost"):
        job("other/s.svs")
    assert not job()["skipped"]
    assert sorted(file.name for file in Path("out").iterdir()) == ["s.a", "s.tiles.json"]


def test_an_output_that_is_no_longer_asked_for_stays_while_true_and_goes_once_stale():
    job(names=["s.a", "s.b"])
    assert job()["skipped"] and Path("out/s.b").exists()
    job(setting=1)
    assert not Path("out/s.b").exists()


def test_a_failed_rescan_has_no_results_until_one_succeeds():
    job()
    Path("s.svs").write_text("second scan")
    with pytest.raises(KeyboardInterrupt):
        job(then=interrupt)
    assert not companion_records(Path("out"), ".tiles.json")
    job()
    assert len(companion_records(Path("out"), ".tiles.json")) == 1


def test_shared_files_belong_to_one_command_until_a_user_changes_them():
    table = Path("out/summary.csv")
    for text in ("first", "second"):
        with SharedFiles("one", [table]).replacing():
            write_text(table, text)
    with pytest.raises(GasError, match="would be lost"):
        SharedFiles("another", [table])
    table.write_text("edited")
    with pytest.raises(GasError, match="would be lost"):
        SharedFiles("one", [table])
    SharedFiles("one", [table], editable=True)


@pytest.mark.parametrize(("command", "name"), [("tile", "s.tiles.png"), ("assess", "s.scores.csv"), ("case", "s.html")])
def test_every_command_has_the_rule(gas, small_slide, command, name):
    Path("out", name).write_text("mine")
    gas(command, shutil.copy(small_slide, "s.tiff"), "-o", "out", fails="would be lost")
    assert [(file.name, file.read_text()) for file in Path("out").iterdir()] == [(name, "mine")]


def test_cross_validation_and_comparison_replace_no_users_file(gas):
    shutil.unpack_archive(RELEASED / "support.zip", "old")
    for name in ("predictions.csv", "comparison.html"):
        Path("out", name).write_text("mine")
    gas("crossval", "old/m.csv", "--features", "old/bags", "--folds", 2, "-o", "out", fails="would be lost")
    with pytest.raises(GasError, match="would be lost"):
        compare("old/cv/predictions.csv", "old/cv/predictions.csv", "out")
    assert [file.read_text() for file in Path("out").iterdir()] == ["mine", "mine"]


def test_the_image_under_a_cases_report_is_not_swapped(gas):
    save_image("a.png", tissue_field())
    gas("case", "a.png", "--mpp", 0.5, "-o", "out")
    before = Path("out/a.tiff").read_bytes()
    gas(
        "convert",
        "a.png",
        "--mpp",
        0.5,
        "-o",
        "out/a.tiff",
        "--weights",
        RELEASED_GENERATOR,
        fails="rest on this image",
    )
    assert Path("out/a.tiff").read_bytes() == before
    gas("convert", "a.png", "--mpp", 0.5, "-o", "out/a.tiff")


@pytest.mark.parametrize("command", [api.assess, api.convert])
def test_results_beside_their_slides_are_not_taken_for_inputs(command):
    save_image("out/a.b.jpg", tissue_field())
    command("out", "out", mpp=0.5)
    assert [record["skipped"] for record in command("out", "out", mpp=0.5)] == [True]


def test_a_failed_rescan_loses_its_row(gas):
    save_image("a.png", tissue_field())
    gas("assess", "a.png", "--mpp", 0.5, "-o", "out")
    Path("a.png").write_text("broken")
    gas("assess", "a.png", "--mpp", 0.5, "-o", "out", fails="a.png")
    assert read_rows("out/summary.csv") == read_rows("out/scores.csv") == []


def test_a_row_of_the_bag_list_follows_its_scan_and_the_manifest():
    def rows(inputs, **settings):
        api.features(inputs, "out", encoder=PLANTED_ENCODER, mpp=0.5, **settings)
        return [(row["case_id"], row["label"], row["cohort"]) for row in read_rows("out/bags.csv")]

    row = {"path": save_image("1.jpg", tissue_field()), "case_id": "P", "label": "a", "cohort": "north"}
    rows(write_rows("m.csv", [row]), convert=True)
    assert rows(write_rows("m.csv", [row | {"case_id": "Q", "label": "b"}])) == [("Q", "b", "north")] * 2
    save_image("1.jpg", tissue_field(seed=1))
    assert rows("1.jpg") == [("1", "", "")]


def test_reclassifying_keeps_the_patient_and_heeds_the_precision(planted, classifier):
    slide = planted[0] / "frozen-1.tiff"
    manifest = write_rows("m.csv", [{"path": slide, "case_id": "new", "label": "positive"}])
    api.classify(manifest, "out", weights=classifier, precision="float32")
    assert not api.classify(slide, "out", weights=classifier, precision="bfloat16")[0]["skipped"]
    assert [(row["case_id"], row["label"]) for row in read_rows("out/predictions.csv")] == [("new", "positive")]
