"""Making a slide's features as a classifier's training features were made, by what its card says of their origin."""

import logging
from collections.abc import Mapping
from typing import Any

from gas_monai.bundle import SUPPORT, Workspace, bundle_folder
from gas_monai.errors import GasError
from gas_monai.geometry import TILE_PX, WORKING_MPP
from gas_monai.networks.backbones import PUBLISHED_DIGESTS
from gas_monai.runtime.settings import read_config

Origin = Mapping[str, Any]

log = logging.getLogger(__name__)


def encoder_for(origin: Origin, named: str | None) -> str:
    recorded = str(origin.get("encoder", ""))
    if named or (recorded and "#" not in recorded):
        return str(named or recorded)
    cause = f"came from a local file of {recorded.partition('#')[0]}" if recorded else "did not record their encoder"
    raise GasError(f"The classifier's training features {cause}. Name the encoder with --encoder, or classify bags.")


def is_same_encoder(made: Origin, trained: Origin) -> bool:
    """A local copy of published weights is known by their digest. Where none was recorded, the user's word stands."""
    (name, _, file), (trained_name, _, trained_file) = (
        str(o.get("encoder", "")).partition("#") for o in (made, trained)
    )
    if not name or name != trained_name:
        return False
    digest, trained_digest = (
        origin.get("encoder_weights") or (None if own_file else PUBLISHED_DIGESTS.get(name))
        for origin, own_file in ((made, file), (trained, trained_file))
    )
    return digest == trained_digest if digest and trained_digest else not trained_file


def tiles_for(origin: Origin, bundles: Workspace) -> dict[str, Any]:
    """Settings of features.json that cut tiles as another program cut the training bags. An edited tiler stands."""
    tiler = read_config(bundle_folder(SUPPORT, bundles) / "configs/features.json").get("tiler")
    if not isinstance(tiler, dict) or (tiler.get("tile_px"), tiler.get("mpp")) != (TILE_PX, WORKING_MPP):
        return {}
    if "cut_by" in origin:
        log.info("Tiles are %d px at %g µm/px, as in the classifier's bags.", origin["tile_px"], origin["mpp"])
        return {"tiler#tile_px": origin["tile_px"], "tiler#mpp": origin["mpp"]}
    if "tile_px" in origin:
        return {}
    remedy = "set `tile_px` and `mpp` in the `tiler` of a workspace's features.json, and pass --bundles"
    match origin.get("scan_tile_px"):
        case [side]:
            log.warning(
                "The classifier's bags record no scale. Tiles are %d px of the scan, as theirs were, which is right "
                "only at the same magnification. Otherwise, %s.",
                side,
                remedy,
            )
            return {"tiler#tile_px": side, "tiler#at_scan_scale": True}
        case [*sides] if sides:
            raise GasError(
                f"The classifier's bags have tiles of {sides} px, and record no scale. To say which, {remedy}."
            )
    log.warning("The classifier's bags record no tile size. Unless it was 512 px at 0.5 µm/px, %s.", remedy)
    return {}
