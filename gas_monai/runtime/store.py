"""Where MLflow keeps runs: a local SQLite store unless MLFLOW_TRACKING_URI names another."""

import logging
import os
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError

RUNS_FOLDER = Path("runs")
STORE = "mlflow.db"


def tracking_uri(folder: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{folder.absolute() / STORE}"


def shown_uri(folder: Path) -> str:
    """The store's address without any password in it."""
    return tracking_uri(folder).rpartition("@")[2]


def client_for(uri: str) -> Any:
    from mlflow import MlflowClient

    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    return MlflowClient(uri)


def download_run_weights(uri: str, destination: Path) -> Path:
    """The weights of `runs:/ID`, from MLFLOW_TRACKING_URI or else the store in `runs/`."""
    from mlflow.exceptions import MlflowException

    run_id = uri.removeprefix("runs:/").strip("/").partition("/")[0]
    remedy = "Check the id, and set MLFLOW_TRACKING_URI to the store that tracked it."
    if not (os.environ.get("MLFLOW_TRACKING_URI") or (RUNS_FOLDER / STORE).is_file()):
        raise GasError(f"{uri}: there is no MLflow store in {RUNS_FOLDER}/. {remedy}")
    try:
        return Path(client_for(tracking_uri(RUNS_FOLDER)).download_artifacts(run_id, "model", str(destination)))
    except MlflowException as error:
        raise GasError(f"{uri}: no weights found in {shown_uri(RUNS_FOLDER)}. {remedy}") from error
