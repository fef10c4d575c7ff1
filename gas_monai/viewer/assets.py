"""The viewer's pages and scripts. OpenSeadragon is fetched from npm when the package is built."""

from pathlib import Path

from gas_monai.errors import GasError

STATIC = Path(__file__).parent / "static"


def require_openseadragon() -> None:
    if not (STATIC / "vendor/openseadragon.min.js").is_file():
        raise GasError("OpenSeadragon is not packed with this copy of gas-monai. Install the package with pip.")
