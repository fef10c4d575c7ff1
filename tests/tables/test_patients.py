import json
import shutil
from itertools import product
from pathlib import Path

import pytest

from benchmarks.starter_data import write_manifest
from gas_monai.errors import GasError
from gas_monai.tables.inputs import entry_for
from gas_monai.tables.manifest import read_manifest
from gas_monai.tables.patients import Patients, data_digest, describe_patients
from tests.samples import PLANTED_ENCODER, read_json, write_rows


def rows(*cells):
    for name, *_ in cells:
        Path(name).write_text(f"pixels of {name}")
    columns = ("path", "case_id", "label")
    return read_manifest(write_rows("m.csv", [dict(zip(columns, row, strict=False)) for row in cells]))


def test_a_card_knows_a_patient_by_id_or_by_pixels_and_names_nobody():
    training, validation = rows(("1.png", "Smith-07"), ("2.png", "Jones-11"))
    first, second = (describe_patients([training], [validation]) for _ in range(2))
    assert "smith" not in json.dumps(first).lower() and not set(first["training"]) & set(second["training"])
    patients = Patients({"patients": [first]})
    assert patients.among(rows(("3.png", "SMITH-07"), ("4.png", "jones-11"), ("5.png", "Lee"))) == {
        "SMITH-07",
        "jones-11",
    }
    assert patients.among([entry_for(Path(shutil.copy("1.png", "copy.png")))]) == {"copy"}


def test_another_image_of_the_same_name_is_not_known():
    patients = Patients({"patients": [describe_patients(rows(("1.png",)), [])]})
    Path("1.png").write_text("another patient")
    assert not patients.among(read_manifest("m.csv"))


def test_known_rows_are_counted_and_cannot_be_the_whole_test():
    entries = rows(("1.png", "A"), ("2.png", "A"), ("3.png", "B"))
    patients = Patients({"patients": [describe_patients(entries[:1], [])]})
    assert patients.without_known(entries, "model") == (entries[2:], 2)
    with pytest.raises(GasError, match="cannot test it"):
        patients.without_known(entries[:2], "model")


def test_the_digest_follows_labels_and_pixels_but_not_order():
    a, b = ("1.png", "A", "x"), ("2.png", "B", "y")
    digest = data_digest(rows(a, b))
    assert data_digest(rows(b, a)) == digest != data_digest(rows(a, ("2.png", "B", "x")))
    entries = rows(a, b)
    Path("1.png").write_text("rescanned")
    assert data_digest(entries) != digest


def test_the_shipped_generator_knows_its_patients_and_no_test_patient(data, converter):
    entries = read_manifest(write_manifest(data, Path("starter.csv")))
    assert converter.patients.among(entries) == {entry.case_id for entry in entries if entry.split != "test"}


def test_an_evaluation_counts_the_patients_whom_the_generator_saw(data, gas):
    listed, chosen = read_manifest(data / "tiles/tiles.csv"), []
    for domain, split in product(("frozen", "ffpe"), ("train", "test")):
        chosen.append(next(entry for entry in listed if (entry.domain, entry.split) == (domain, split)))
    manifest = write_rows("m.csv", [{"path": e.path, "case_id": e.case_id, "domain": e.domain} for e in chosen])
    said = gas("evaluate", manifest, "-o", "out", "--no-quality", "--encoder", PLANTED_ENCODER).err
    assert read_json("out/evaluation.json")["patients_seen"] == 2 and "learned from 2 of these patients" in said
