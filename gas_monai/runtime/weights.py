"""Trained weights: `model.pt`, a bare state dict, and `model.json`, which says how to build and use the network."""

import hashlib
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gas_monai import __version__
from gas_monai.errors import GasError
from gas_monai.files import read_record, write_bytes, write_json
from gas_monai.runtime.store import download_run_weights

WEIGHTS_FORMAT = 1


class Weights:
    """`source` is a run's folder, a bundle's folder, a `.pt` file, or `runs:/ID` for a run tracked in MLflow."""

    def __init__(self, source: Path | str, bundle: str) -> None:
        self.source = str(source)
        with _weights_file(source) as file:
            self.card, content = _card_of(file), file.read_bytes()
        self.sha256 = hashlib.sha256(content).hexdigest()
        try:
            self.state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged archive fails in many ways
            raise GasError(f"{file}: is damaged, or is not a file of weights. Copy it again.") from error
        if self.card.get("format", WEIGHTS_FORMAT) > WEIGHTS_FORMAT:
            raise GasError(f"{source}: these weights were saved by a newer gas-monai. Upgrade it.")
        if self.card.get("bundle", bundle) != bundle:
            raise GasError(f"{source}: these are weights of {self.card['bundle']}, but {bundle} weights are needed.")

    def load_into[Network: nn.Module](self, network: Network) -> Network:
        """Strictly, and into this very network: one of another shape than was trained is refused."""
        try:
            network.load_state_dict(self.state)
        except (RuntimeError, TypeError, AttributeError) as error:
            trained, asked = self.card["network"], getattr(network, "config", self.card["network"])
            if differences := [
                f"{key} {trained.get(key)}, not {asked.get(key)}"
                for key in {**trained, **asked}
                if trained.get(key) != asked.get(key)
            ]:
                raise GasError(
                    f"{self.source}: the weights are of another network than the config asks for. They have "
                    f"{'; '.join(differences)}. Name weights of that network, or leave out what changes it."
                ) from error
            raise GasError(
                f"{self.source}: the weights do not fit the network ({' '.join(str(error).split())[:200]}). "
                "Name a run's model.pt, with its model.json beside it."
            ) from error
        if not all(value.isfinite().all() for value in self.state.values()):
            raise GasError(f"{self.source}: the weights hold values that are not finite. Train again.")
        return network.eval()


def read_card(source: Path | str) -> dict[str, Any]:
    """The `model.json` of any `source` that `Weights` takes."""
    with _weights_file(source) as file:
        return _card_of(file)


@contextmanager
def on_disk(source: Path | str) -> Iterator[Path]:
    """`source` itself, or for `runs:/ID` a folder that holds its files for the time being."""
    if str(source).startswith("runs:/"):
        with tempfile.TemporaryDirectory() as folder:
            yield download_run_weights(str(source), Path(folder))
    else:
        yield Path(source)


@contextmanager
def _weights_file(source: Path | str) -> Iterator[Path]:
    with on_disk(source) as path:
        if not (found := [file for file in (path, path / "model.pt", path / "models/model.pt") if file.is_file()]):
            raise GasError(f"{source}: no weights there. Name a training run's folder or its model.pt.")
        yield found[0]


def _card_of(file: Path) -> dict[str, Any]:
    if "network" not in (card := read_record(file.with_suffix(".json"))):
        raise GasError(f"{file}: its {file.stem}.json is missing or damaged. Copy it along with the weights.")
    return card


def save_weights(network: nn.Module, folder: Path, bundle: str, **facts: Any) -> None:
    card = {"format": WEIGHTS_FORMAT, "bundle": bundle, "version": __version__, "network": network.config, **facts}
    write_json(folder / "model.json", card)
    save_tensors(folder / "model.pt", {name: value.cpu().contiguous() for name, value in network.state_dict().items()})


def save_tensors(path: Path, content: Any) -> None:
    # Through memory, so that a full disk is an OSError and the archive does not carry a temporary name.
    archive = io.BytesIO()
    torch.save(content, archive)
    write_bytes(path, archive.getbuffer())
