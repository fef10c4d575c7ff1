"""What a run records of its data, what it refuses to resume with, and where MLflow finds it."""

from pathlib import Path

import mlflow
import numpy as np
import pytest
import torch

from gas_monai import api
from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT, Bundle
from gas_monai.errors import GasError
from gas_monai.runtime.weights import read_card
from gas_monai.tables.manifest import read_manifest
from gas_monai.tables.patients import Patients
from tests.samples import read_json, tissue_field, write_rows


@pytest.fixture
def rows():
    for n in range(12):
        torch.save(torch.randn(3, 8, generator=torch.Generator().manual_seed(n)) + n % 2, f"{n}.pt")
    return [{"features": f"{n}.pt", "case_id": f"patient-{n}", "label": "ab"[n % 2]} for n in range(12)]


def train(rows, name="m.csv", **settings):
    settings = {"output_dir": "run", "epochs": 1, "folds": 2, "test_fold": 0, **settings}
    return Bundle(SUPPORT, ["train.json"], dataset_dir=write_rows(name, rows), **settings).run()


def test_a_resume_with_other_data_or_settings_is_refused_and_changes_nothing(rows):
    train(rows)
    before = {file: file.read_bytes() for file in Path("run").glob("*.*")}
    swapped = [row | {"label": "ba"[n % 2]} for n, row in enumerate(rows)]
    for data, settings, cause in (
        (swapped, {}, "other files, labels or patients"),
        (rows[:-4], {}, "other files, labels or patients"),
        (rows, {"seed": 1}, "started with seed 0"),
        (rows, {"test_fold": 1}, "started with test_fold 0"),
        (rows, {"learning_rate": 0.1}, "started with learning_rate"),
    ):
        with pytest.raises(GasError, match=cause):
            train(data, resume=True, **settings)
    assert {file: file.read_bytes() for file in Path("run").glob("*.*")} == before
    train(rows, "moved.csv", resume=True, epochs=2, test_fold="0")
    assert len(Patients(read_card("run")).among(read_manifest("m.csv"))) == 6


def test_a_workspace_has_one_store_whose_models_load_by_their_id(work, quick, monkeypatch, caplog, converter):
    caplog.set_level("INFO", "gas_monai")
    monkeypatch.chdir(work / GENERATION)
    folders = {
        name: Bundle(name, ["train.json"], work, output_dir=work.parent / name, **quick[name]).run()
        for name in (GENERATION, ASSESSMENT)
    }
    monkeypatch.chdir(work.parent)
    store, field = f"sqlite:///{work}/runs/mlflow.db", tissue_field(256)
    assert list(Path().rglob("*.db")) == [Path("workspace/runs/mlflow.db")] and store in caplog.text
    ids = {name: read_json(folder / "run.json")["mlflow_run_id"] for name, folder in folders.items()}
    monkeypatch.setattr("gas_monai.runtime.store._stores_in_use", {})
    generated = api.convert_image(field, 0.5, weights=f"runs:/{ids[GENERATION]}")
    inherited, own = read_card(folders[GENERATION])["patients"]
    assert [inherited] == converter.patients.records and own["training"]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    (used,) = mlflow.MlflowClient(store).get_run(ids[GENERATION]).inputs.dataset_inputs
    assert used.dataset.digest == read_json(folders[GENERATION] / "run.json")["data"]
    models = {name: mlflow.pyfunc.load_model(f"runs:/{run_id}/model") for name, run_id in ids.items()}
    assert np.array_equal(models[GENERATION].predict(field), generated)
    expected = api.load_scorer(folders[ASSESSMENT]).score([field])["quality"][0]
    assert list(models[ASSESSMENT].predict([field, field])["quality"]) == pytest.approx([expected] * 2)
