"""Tracking, and training in several processes, for all three bundles."""

import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import torch
from ignite.engine import Events
from mlflow import MlflowClient

from gas_monai import api
from gas_monai.bundle import BUNDLES, GENERATION, SUPPORT, Bundle
from gas_monai.errors import GasError
from gas_monai.runtime.weights import Weights
from tests.processes import free_port, running, wait_for
from tests.samples import bundle_command, read_json


@pytest.fixture(scope="module")
def mlflow_server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with running(
        [*command, "--backend-store-uri", "sqlite:///mlflow.db"],
        cwd=folder,
        env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
    ):
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success, httpx.TransportError)
        yield f"http://127.0.0.1:{port}"


def runs_in(folder, bundle=SUPPORT):
    client = MlflowClient(f"sqlite:///{Path(folder).absolute()}/mlflow.db")
    return client.search_runs([client.get_experiment_by_name(bundle).experiment_id], order_by=["start_time ASC"])


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_real_server_gets_everything_and_gives_the_weights_back(bundle, quick, mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    folder = Bundle(bundle, ["train.json"], **quick[bundle]).run()
    run_id, client = read_json(folder / "run.json")["mlflow_run_id"], MlflowClient(mlflow_server)
    run = client.get_run(run_id)
    assert run.info.status == "FINISHED" and run.data.params["epochs"] == str(quick[bundle]["epochs"])
    expected = (
        {"loss_adversarial", "loss_nce", "loss_nuclei", "loss_discriminator", "val_contrast_median"}
        if bundle == GENERATION
        else {"val_auroc"}
    )
    assert {"loss", *expected} <= run.data.metrics.keys()
    assert {item.path for item in client.list_artifacts(run_id)} == {"config.json", "model", "previews"}
    assert Weights(f"runs:/{run_id}", bundle).sha256 == Weights(folder, bundle).sha256
    assert not list(Path().rglob("*.db"))


def test_unnamed_runs_are_separate_a_crashed_one_fails_and_a_resumed_one_continues(quick):
    first = Bundle(SUPPORT, ["train.json"], **quick[SUPPORT]).run()
    crashing = Bundle(SUPPORT, ["train.json"], **quick[SUPPORT])
    crashing["train#trainer"].add_event_handler(Events.EPOCH_STARTED(once=2), lambda: 1 / 0)
    with pytest.raises(RuntimeError):
        crashing.run()
    assert [run.info.status for run in runs_in("runs")] == ["FINISHED", "FAILED"]
    Bundle(SUPPORT, ["train.json"], output_dir=crashing["training_run"].folder, resume=True, **quick[SUPPORT]).run()
    assert [run.info.status for run in runs_in("runs")] == ["FINISHED", "FINISHED"]
    assert Weights(f"runs:/{runs_in('runs')[0].info.run_id}/model", SUPPORT).sha256 == Weights(first, SUPPORT).sha256
    with pytest.raises(GasError, match="no weights found"):
        api.load_converter("runs:/0123456789abcdef0123456789abcdef")


def test_a_killed_run_is_marked_failed_by_the_next(quick):
    with running(bundle_command(SUPPORT, ["train.json"], **quick[SUPPORT] | {"epochs": 10**5, "patience": 10**5})):
        wait_for(lambda: list(Path().glob("runs/*/checkpoint.pt")))
    Bundle(SUPPORT, ["train.json"], **quick[SUPPORT]).run()
    assert [run.info.status for run in runs_in("runs")] == ["FAILED", "FINISHED"]


def test_folds_nest_under_one_parent(classifier):
    parent, *folds = runs_in(classifier)
    assert [fold.data.tags["mlflow.parentRunId"] for fold in folds] == [parent.info.run_id] * 2
    assert "test_auroc_generated" in parent.data.metrics


def test_a_misspelt_override_is_refused_in_one_line():
    result = subprocess.run(bundle_command(SUPPORT, ["train.json"], epohcs=1), capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "'epohcs'. Did you mean 'epochs'?" in result.stderr


@pytest.mark.parametrize("bundle", BUNDLES)
def test_two_processes_keep_equal_weights_and_only_one_writes(bundle, quick):
    Path("dump.json").write_text(
        """{"+imports": ["$import torch"], "+training": ["$torch.save(@network.state_dict(), f'{rank()}.pt')"]}"""
    )
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    configs = ["train.json", "multi_gpu_train.json", Path("dump.json").absolute()]
    with running(
        bundle_command(bundle, configs, launcher=torchrun, **quick[bundle]),
        env={"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
    ) as process:
        assert process.wait(300) == 0
    first, second = torch.load("0.pt"), torch.load("1.pt")
    assert all(torch.equal(first[key], second[key]) for key in first)
    assert len(runs_in("runs", bundle)) == len(list(Path().glob("runs/*/model.pt"))) == 1


def test_a_run_resumes_without_its_store_and_in_a_folder_named_by_a_number(quick):
    Bundle(SUPPORT, ["train.json"], output_dir=2027, **quick[SUPPORT]).run()
    shutil.copytree("2027", "moved")
    elsewhere = {"epochs": 3, "tracking_dir": "another"}
    Bundle(SUPPORT, ["train.json"], output_dir="moved", resume=True, **quick[SUPPORT] | elsewhere).run()
    (run,) = runs_in("another")
    assert run.info.status == "FINISHED" and torch.load("moved/checkpoint.pt")["epoch"] == 3
