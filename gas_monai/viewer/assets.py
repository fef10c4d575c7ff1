"""The viewer's pages and scripts. OpenSeadragon is fetched when the package is built."""

from pathlib import Path

from gas_monai.errors import GasError

STATIC = Path(__file__).parent / "static"


def require_openseadragon() -> None:
    if not (STATIC / "vendor/openseadragon.min.js").is_file():
        raise GasError(
            "OpenSeadragon is not packed with this copy of gas-monai. Install it again with pip, where either npm's "
            "registry or a Python index with source archives can be reached."
        )
