"""The requests that MONAI Label's QuPath extension and DSA plugin send, header for header."""

import json
from urllib.parse import quote, quote_plus
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from gas_monai.slides.writer import encode_png
from tests.processes import extra_python, serving
from tests.samples import tissue_field, write_tiff
from tests.tiffs import write_sparse

PIXELS = np.tile(tissue_field(), (2, 2, 1))
PIXELS[512:, 512:] = cv2.GaussianBlur(PIXELS[512:, 512:], (0, 0), 5)
BLURRED = (512, 512)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    python = extra_python("label") or pytest.skip("`make test` sets up the environment for label")
    studies = tmp_path_factory.mktemp("studies")
    write_tiff(studies / "case 1.tiff", PIXELS)
    write_tiff(studies / "wrong.tiff", PIXELS, 1.27)
    write_sparse(studies / "sparse.tiff", PIXELS, corner=(1024, 512))
    with serving("label", studies, python=python) as served:
        yield served


def qupath_body(box, **params):
    clicks = {"foreground": [], "background": [], "max_workers": 1}
    sizes = {"location": box[:2], "size": box[2:], "tile_size": [1024, 1024], "min_poly_area": 30}
    return json.dumps({"level": 0, **sizes, "params": clicks | params})


def corners_in(response):
    assert response.status_code == 200, response.text
    points = (polygon.find(".//Coordinate") for polygon in ElementTree.fromstring(response.text).iter("Annotation"))
    return [(int(point.get("X")), int(point.get("Y"))) for point in points]


def from_qupath(client, name, box, **params):
    """It takes the name from the slide's URI, and Java's client adds no Content-Type."""
    image = quote_plus(quote(name))
    assert client.head(f"/datastore/image?image={image}").status_code == 200
    response = client.post(f"/infer/wsi/assessment?output=asap&image={image}", content=qupath_body(box, **params))
    assert "content-type" not in response.request.headers
    return corners_in(response)


def from_dsa(client, name, box):
    body = {"level": 0, "location": box[:2], "size": box[2:], "tile_size": [1024, 1024], "min_poly_area": 80.0}
    body |= {"output": "dsa", "girder_api_url": "", "girder_token": "", "params": {"wsi_tiles": []}, "client_id": None}
    response = client.post(f"/infer/wsi/assessment?image={quote_plus(name)}&output=dsa", json=body)
    assert response.status_code == 200, response.text
    return [tuple(element["points"][0][:2]) for element in response.json()["elements"]]


@pytest.mark.parametrize("name", ["case 1", "sparse"])
def test_qupath_gets_tiles_where_it_shows_them(client, name):
    assert from_qupath(client, name, [600, 600, 200, 200]) == [BLURRED]
    assert BLURRED in from_qupath(client, name, [0, 0, 0, 0])


def test_the_dsa_gets_the_whole_image_and_does_not_crop(client):
    assert BLURRED in from_dsa(client, "case 1", [-1.0] * 4)
    assert from_dsa(client, "sparse", [1600.0, 1100.0, 200.0, 200.0]) == [(1536, 1024)]


def test_a_request_can_overrule_a_slides_scale(client):
    assert from_qupath(client, "wrong", [600, 600, 200, 200], force_mpp=0.5) == [BLURRED]


def test_a_patch_from_qupath_takes_its_scale_from_the_servers_address(client):
    def upload(address):
        assert list(client.get(f"{address}/info/").json()["models"]) == ["generation", "assessment"]
        assert client.head(f"{address}/datastore/image?image=elsewhere").status_code == 404
        patch = ("patch123.png", encode_png(PIXELS.repeat(2, 0).repeat(2, 1)), "image/png")
        files = {"file": patch, "wsi": (None, qupath_body([0] * 4))}
        return client.post(f"{address}/infer/wsi_v2/assessment?output=asap", files=files)

    assert (1024, 1024) in corners_in(upload("/mpp/0.25"))
    refused = upload("")
    assert refused.status_code == 422 and "/mpp/0.25" in refused.json()["detail"]
    assert client.get("/mpp/0.25/datastore/image?image=sparse").status_code == 403
