"""Trained weights: `model.pt`, a bare state dict, and `model.json`, which says how to build and use the network."""

import hashlib
import io
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from gas_monai import __version__
from gas_monai.errors import GasError
from gas_monai.files import read_record, write_bytes, write_json
from gas_monai.training.tracking import download_run_weights

WEIGHTS_FORMAT = 1
Network = TypeVar("Network", bound=nn.Module)


class Weights:
    """`source` is a run's folder, a bundle's folder, a `.pt` file, or `runs:/ID` for a run tracked in MLflow."""

    def __init__(self, source: Path | str, bundle: str) -> None:
        self.source = str(source)
        if self.source.startswith("runs:/"):
            with tempfile.TemporaryDirectory() as folder:
                self._read(download_run_weights(self.source, Path(folder)))
        else:
            self._read(Path(source))
        if self.card.get("format", WEIGHTS_FORMAT) > WEIGHTS_FORMAT:
            raise GasError(f"{source}: these weights were saved by a newer gas-monai. Upgrade it.")
        if self.card.get("bundle", bundle) != bundle:
            raise GasError(f"{source}: these are weights of {self.card['bundle']}, but {bundle} weights are needed.")

    def _read(self, path: Path) -> None:
        file = next((file for file in (path, path / "model.pt", path / "models/model.pt") if file.is_file()), None)
        if file is None:
            raise GasError(f"{self.source}: no weights there. Name a training run's folder or its model.pt.")
        self.card = read_record(file.with_suffix(".json"))
        if "network" not in self.card:
            raise GasError(f"{file}: its {file.stem}.json is missing or damaged. Copy it along with the weights.")
        content = file.read_bytes()
        self.sha256 = hashlib.sha256(content).hexdigest()
        try:
            self.state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged archive fails in many ways
            raise GasError(f"{file}: is damaged, or is not a file of weights. Copy it again.") from error

    def load_into(self, network: Network) -> Network:
        """Strictly. A network of another shape than was trained is replaced by one of the right shape."""
        if self.card["network"] != network.config:
            network = type(network)(**self.card["network"])
        try:
            network.load_state_dict(self.state)
        except (RuntimeError, TypeError, AttributeError) as error:
            raise GasError(
                f"{self.source}: the weights do not fit the network ({' '.join(str(error).split())[:200]}). "
                "Name a run's model.pt, with its model.json beside it."
            ) from error
        if not all(value.isfinite().all() for value in self.state.values()):
            raise GasError(f"{self.source}: the weights hold values that are not finite. Train again.")
        return network.eval()


def stored_settings(source: Path | str | None, **defaults: Any) -> dict[str, Any]:
    """The network's settings in a folder's `model.json`, so that MONAI's own loaders build the right shape."""
    stored = read_record(Path(source) / "model.json").get("network", {}) if source else {}
    return {key: stored.get(key, default) for key, default in defaults.items()}


def save_weights(network: nn.Module, folder: Path, bundle: str, **facts: Any) -> None:
    card = {"format": WEIGHTS_FORMAT, "bundle": bundle, "version": __version__, "network": network.config, **facts}
    write_json(folder / "model.json", card)
    save_tensors(folder / "model.pt", {name: value.cpu().contiguous() for name, value in network.state_dict().items()})


def save_tensors(path: Path, content: Any) -> None:
    # Through memory, so that a full disk is an OSError and the archive does not carry a temporary name.
    archive = io.BytesIO()
    torch.save(content, archive)
    write_bytes(path, archive.getbuffer())
