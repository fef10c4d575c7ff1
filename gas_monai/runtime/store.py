"""Where MLflow keeps runs: one SQLite store for a workspace, unless MLFLOW_TRACKING_URI names another."""

import logging
import os
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError

RUNS_FOLDER = Path("runs")
STORE = "mlflow.db"
_PACKAGE = Path(__file__).resolve().parents[1]
_INSTALLED = (_PACKAGE / "_bundles", _PACKAGE.parent / "bundles")
_BUNDLES = ("gas_generation", "gas_assessment", "gas_support")
_stores_in_use: dict[Path, None] = {}


def store_folder(bundle_root: str | Path | None = None) -> Path:
    """`runs/` in the workspace of this bundle; or in the one that holds the current folder; or else in that folder."""
    own = [Path(os.path.abspath(bundle_root)).parent] if bundle_root else []  # noqa: PTH100 - a bundle may be a link
    places = (place for place in (*own, Path.cwd(), *Path.cwd().parents) if place.resolve() not in _INSTALLED)
    workspace = next((place for place in places if all((place / name).is_dir() for name in _BUNDLES)), Path.cwd())
    return workspace / RUNS_FOLDER


def note_store_of(bundle_root: Path) -> None:
    """Lets `runs:/ID` be found in the workspace of a bundle that was loaded. No two runs have one id."""
    _stores_in_use[store_folder(bundle_root)] = None


def tracking_uri(folder: Path) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{folder.absolute() / STORE}"


def shown_uri(folder: Path) -> str:
    """The store's address without any password in it."""
    uri = tracking_uri(folder)
    return uri if uri.startswith("sqlite:") else uri.rpartition("@")[2]


def client_for(uri: str) -> Any:
    from mlflow import MlflowClient

    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    return MlflowClient(uri)


def download_run_weights(uri: str, destination: Path) -> Path:
    """The weights of `runs:/ID`, from MLFLOW_TRACKING_URI, or else from a workspace in use, here or just below."""
    from mlflow.exceptions import MlflowException

    run_id = uri.removeprefix("runs:/").strip("/").partition("/")[0]
    folders = [store_folder()]
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        near = (RUNS_FOLDER.absolute(), *reversed(_stores_in_use), *sorted(Path.cwd().glob(f"*/{RUNS_FOLDER}")))
        folders = [folder for folder in dict.fromkeys([*folders, *near]) if (folder / STORE).is_file()]
    for folder in folders:
        try:
            return Path(client_for(tracking_uri(folder)).download_artifacts(run_id, "model", str(destination)))
        except MlflowException:
            continue
    raise GasError(
        f"{uri}: no weights found in {shown_uri(folders[0]) if folders else 'any store near here'}. Check the id, "
        "and name the run's workspace with --bundles, or its store with MLFLOW_TRACKING_URI."
    )
