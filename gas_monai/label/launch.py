"""`gas label`: MONAI Label's own server with the GAS app, on loopback and closed to web pages."""

import importlib.util
import json
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from starlette.responses import FileResponse

from gas_monai.errors import GasError
from gas_monai.geometry import ForcedMpp
from gas_monai.label.routes import inference_only
from gas_monai.serving import Listener
from gas_monai.tables.inputs import IMAGE_SUFFIXES

# MONAI Label looks in an app folder's main.py for a direct subclass of its MONAILabelApp.
_MAIN = "from gas_monai.label.app import GasApp\n"

log = logging.getLogger(__name__)


def launch(
    studies: Path, host: str = "127.0.0.1", port: int = 8000, public_url: str | None = None, **settings: Any
) -> None:
    if importlib.util.find_spec("monailabel") is None:
        raise GasError("MONAI Label is not installed. Give it an environment of its own: pip install '.[label]'.")
    if not studies.is_dir():
        raise GasError(f"{studies}: no such folder. Name the folder that holds the slides.")
    if isinstance(settings.get("mpp"), ForcedMpp):  # which JSON would not keep
        settings["force_mpp"] = settings.pop("mpp")
    listener = Listener(host, port, public_url)
    with tempfile.TemporaryDirectory(prefix="gas-label-") as folder:
        (Path(folder) / "main.py").write_text(_MAIN)
        tempfile.tempdir = folder  # uploads and results then lie in a private folder that goes with the server
        suffixes = [f"*{spelling}" for suffix in IMAGE_SUFFIXES for spelling in (suffix, suffix.upper())]
        os.environ.update(
            MONAI_LABEL_APP_DIR=folder,
            MONAI_LABEL_STUDIES=str(studies.resolve()),
            MONAI_LABEL_APP_CONF=json.dumps({"settings": json.dumps(settings, default=str)}),
            MONAI_LABEL_DATASTORE_FILE_EXT=json.dumps(suffixes),
            MONAI_LABEL_SESSION_PATH=str(Path(folder) / "sessions"),
            MONAI_LABEL_TRACKING_ENABLED="false",
        )
        FileResponse.chunk_size = 4 << 20  # each piece costs a trip to a thread, and a region is tens of MB
        from monailabel.app import app
        from monailabel.interfaces.utils.app import app_instance

        models = ", ".join(app_instance().info()["models"])
        log.info("For research use only. MONAI Label serves %s at %s", models, listener.url)
        listener.run(inference_only(app, app_instance().datastore().get_image_uri))
