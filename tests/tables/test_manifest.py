import subprocess
import sys
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gas_monai.errors import GasError
from gas_monai.tables.folds import with_folds
from gas_monai.tables.inputs import find_manifest, hold_out_patients, list_inputs
from gas_monai.tables.manifest import Entry, read_manifest, settled
from gas_monai.tables.table import label_key, read_table, write_table
from tests.samples import read_rows, save_image, tissue_field, write_tiff

CLEAN = "path,case_id,label,split,mpp\nsub/a.svs,P1,benign,train,0.5\n"
CLEAN += "sub/b.svs,Pé2,benign,test,0.25\nc.svs,P3,benign,val,\n"
FORMS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("0.", "0,").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "title": f"Frozen sections, 2026,,,\n\n{CLEAN}".encode(),
    "title that names a column": f"Path\n{CLEAN}".encode(),
    "separator line": f"sep=,\n{CLEAN}".encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n").encode(),
    "repeated header": CLEAN.replace("c.svs", "path,case_id,label,split,mpp\nc.svs").encode(),
    "header case": CLEAN.replace("path,case_id,label", "PATH,Patient ID,Label").encode(),
    "label case": CLEAN.replace("benign,test", "Benign,TEST").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "trailing separators": CLEAN.replace("\n", ",,\n").encode(),
    "full-width text and NA": CLEAN.replace("0.25", "０．２５").replace("val,", "ｖａｌ,NA").encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
}


def manifest(content):
    Path("m.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_manifest("m.csv")


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_reads_like_the_clean_one(form):
    assert manifest(FORMS[form]) == manifest(CLEAN)
    assert [(e.case_id, e.mpp) for e in manifest(CLEAN)] == [("P1", 0.5), ("Pé2", 0.25), ("P3", None)]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def test_a_workbook_reads_like_the_same_table_as_text():
    rows = [
        ["Lung cohort"],
        [],
        ["path", "case_id", "label", "mpp"],
        ["a;1.svs", 7, 1.0, 0.5],
        ["b.svs", "P2", 0, None],
    ]
    book = workbook(notes=[["scanned in May"]], slides=rows)
    book["slides"]["B4"].number_format = "000"
    book.save("m.xlsx")
    workbook(notes=[["other notes"]]).save("notes.xlsx")
    assert find_manifest(Path()) == Path("m.xlsx")
    assert list_inputs("m.xlsx") == manifest("path,case_id,label,mpp\na;1.svs,007,1,0.5\nb.svs,P2,0,\n")
    workbook(old=rows, new=rows).save("m.xlsx")
    with pytest.raises(GasError, match="sheets old and new could each be"):
        read_manifest("m.xlsx")
    Path("m.xlsx").write_text(CLEAN)
    with pytest.raises(GasError, match="not an Excel workbook"):
        read_manifest("m.xlsx")


def test_missing_labels_are_no_class_and_one_number_is_one_class():
    labels = ["NA", "n/a", "#N/A", "NaN", "1", "1.0", "1", "-1", "-", "+", "none"]
    entries = manifest("slide_id,label,split\n" + "".join(f"{n},{label},NA\n" for n, label in enumerate(labels)))
    assert [entry.label for entry in entries] == ["", "", "", "", "1", "1", "1", "-1", "-", "+", "none"]
    assert len({label_key(label) for label in ("In situ", "in-situ", "10", "1", "ER+", "ER-", "ER")}) == 6


@given(st.lists(st.tuples(st.sampled_from("abAB"), st.sampled_from(["", "train", "val", "test"])), min_size=1))
def test_a_split_is_the_patients_and_no_test_row_leaves_it(rows):
    entries = settled([Entry(str(n), patient, split=split) for n, (patient, split) in enumerate(rows)])
    assert len({(e.case_id.lower(), e.split) for e in entries}) == len({patient.lower() for patient, _ in rows})
    assert all(entry.split == "test" for entry, (_, split) in zip(entries, rows, strict=True) if split == "test")


def test_one_row_gives_its_split_and_fold_to_the_patients_other_domains():
    entries = manifest("path,case_id,domain,split,fold\na,P1,ffpe,,\nb,P1,frozen,test,2\nc,P2,ffpe,,\n")
    assert [(entry.split, entry.fold) for entry in entries] == [("test", "2"), ("test", "2"), ("", "")]


def test_ids_stay_text():
    entries = manifest("slide_id,case_id\n007,007\n7,7\n1e3,1e3\nNA,NA\n")
    assert [e.slide_id for e in entries] == [e.case_id for e in entries] == ["007", "7", "1e3", "NA"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "path,case_id,domain,split\na,P7,frozen,train\nb,p7,ffpe,test\n",
            "patient P7 is in split train and in split test",
        ),
        ("path,case_id,fold\na,P7,0\nb,P7,1\n", "patient P7 is in fold 0 and in fold 1"),
        ("path,case_id,split\na,P1,train\na,P2,test\n", "is in split train and in split test"),
        ("path,label\na,x\n./a,y\n", "twice, with the label 'x' and 'y'"),
        ("path,case_id\na,\n", "line 2: case_id is empty"),
        ("path,mpp\na,20x\n", "not a number"),
        ("path,mpp\na,0,5\n", "more cells than the header"),
        ("path,split\na,holdout\n", "Use one of train, val, test"),
        ("path,label,Label\na,x,y\n", "appears twice"),
        ('path,label\na,"x\nb,y\n', "Check the quotes"),
        ("file,diagnosis\na,x\n", "no header row"),
        ("path\n", "no rows"),
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(content, cause):
    with pytest.raises(GasError, match=cause):
        manifest(content)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("ab7 ,;\"'=+-@\n切", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_written_text_comes_back_and_is_never_a_formula(texts):
    write_table(Path("t.csv"), ["slide_id", "n"], [(text, -1) for text in texts])
    assert [row["slide_id"] for row in read_table(Path("t.csv"), ["slide_id"]).rows] == texts
    assert not any(row["slide_id"].startswith(tuple("=+-@")) for row in read_rows("t.csv"))


cohorts = (
    st.lists(st.integers(0, 40), min_size=30, max_size=80)
    .map(lambda ids: [*range(6), *ids])
    .map(lambda ids: [Entry(str(n), f"P{i}", label="ab"[i % 2]) for n, i in enumerate(ids)])
)


@given(cohorts, st.integers(2, 5), st.integers(0, 9))
def test_folds_keep_patients_whole_and_labels_even(entries, count, seed):
    patients = {(e.case_id, e.label, e.fold) for e in with_folds(entries, count, seed)}
    assert len(patients) == len({e.case_id for e in entries})
    for label in "ab":
        sizes = Counter(fold for _, own, fold in patients if own == label)
        assert max(sizes.values()) - min(sizes[str(fold)] for fold in range(count)) <= 1


@given(cohorts, st.floats(0.01, 0.9), st.integers(0, 9))
def test_held_out_patients_are_not_trained_on(entries, share, seed):
    kept, held = hold_out_patients(entries, share, seed)
    assert len(kept) + len(held) == len(entries)
    assert not {e.case_id for e in kept} & {e.case_id for e in held}
    assert {e.label for e in kept} == {e.label for e in held} == {"a", "b"}


def test_check_counts_and_names_what_is_missing(gas):
    manifest(CLEAN)
    assert "3 slides, 3 patients" in gas("check", "m.csv", fails="3 files are missing").out


def test_check_finds_what_would_stop_a_later_command(gas):
    field = tissue_field(256)
    for name in ("a.svs", "b.svs"):
        write_tiff(name, field, mpp=None)
    manifest("path,slide_id,fold\na.svs,S,0\nb.svs,S,0\n")
    said = gas("check", "m.csv", fails="has 3 problems").err
    assert "2 rows have the slide id S" in said and said.count("states no believable scale") == 2
    manifest("path,fold\na.svs,0\nb.svs,\n")
    gas("check", "m.csv", "--mpp", 0.5, fails="b has no fold")
    manifest("path,slide_id\n" + "".join(f"{save_image(f'{n}.png', field)},S\n" for n in range(2)))
    assert "2 tile images state no scale" in gas("check", "m.csv").err


def test_check_and_help_import_no_torch():
    manifest("slide_id,case_id,label\na,P1,x\nb,P1,y\n")
    program = "import sys; from gas_monai.cli.main import main; main(['check', 'm.csv']); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines() == [
        "2 slides, 1 patients, 2 rows",
        "label: x 1, y 1",
        "False",
    ]
