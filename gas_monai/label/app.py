"""The MONAI Label app."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.interfaces.app import MONAILabelApp
from monailabel.utils.others.pathology import create_asap_annotations_xml, create_dsa_annotations_json

from gas_monai import __version__
from gas_monai.errors import GasError, MissingScaleError, describe
from gas_monai.label.tasks import build_tasks

_WRITERS = {"asap": create_asap_annotations_xml, "dsa": create_dsa_annotations_json}
_UPLOAD_WITHOUT_SCALE = (
    "An uploaded patch has no scale. Put its slide in the served folder, end the server's address in the client "
    "with its µm/px, such as /mpp/0.25, or start `gas label` with --mpp."
)

log = logging.getLogger(__name__)


class GasApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        description = (
            "Frozen-section conversion, quality and attention. Research use only; generated images are synthetic."
        )
        super().__init__(app_dir, studies, conf, name="GAS", description=description, version=__version__)

    def init_infers(self) -> dict[str, Any]:
        return build_tasks(**json.loads(self.conf.get("settings", "{}")))

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """Label would take any path on the server; only the studies and the request's own upload are allowed."""
        if request["model"] not in self._infers:
            raise HTTPException(404, f"There is no such model. Use one of {', '.join(self._infers)}.")
        image = str(request["image"])
        path = Path(self.datastore().get_image_uri(image) or image).resolve()
        if not (
            path.is_file()
            and any(path.is_relative_to(Path(root).resolve()) for root in (self.studies, tempfile.gettempdir()))
        ):
            raise HTTPException(404, "There is no such image among the studies.")
        try:
            return dict(super().infer(request | {"image": str(path)}, datastore))
        except GasError as error:
            reason = describe(error).replace(f"{path.parent}/", "")
            if isinstance(error, MissingScaleError) and not path.is_relative_to(Path(self.studies).resolve()):
                reason = _UPLOAD_WITHOUT_SCALE
            log.warning(reason)  # QuPath shows only the status
            raise HTTPException(422, reason) from error

    def infer_wsi(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """In one piece: Label's own cutting needs a GPU and OpenSlide, and attention needs the whole slide."""
        if request["model"] == "generation":
            raise HTTPException(422, "This route returns only annotations. Use /infer/generation?output=image.")
        answer = {
            "name": f"GAS {request['model']}",
            "annotations": [self.infer(request, datastore)["params"]],
            "description": self._infers[request["model"]].description,
            **{key: request.get(key) for key in ("model", "location", "size")},
        }
        writer = _WRITERS.get(request.get("output") or "")
        return {"file": writer(answer, "WARNING")[0] if writer else None, "params": answer}
