"""What the viewer's routes share: who is asking, and CSV downloads."""

from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.responses import Response

from gas_monai.viewer.readers import Visitor

Name = Annotated[str, Query(max_length=100)]


async def _visitor(reader: Name = "", browser: Name = "") -> Visitor:
    return Visitor(reader, browser)


async def _is_owner(request: Request) -> bool:
    return bool(request.scope["is_owner"])


Who = Annotated[Visitor, Depends(_visitor)]
IsOwner = Annotated[bool, Depends(_is_owner)]


def csv_response(text: str, name: str) -> Response:
    """With a byte-order mark, without which Excel garbles names that are not ASCII."""
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)
