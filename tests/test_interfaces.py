"""Every way of calling the generator gives the same pixels."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pydicom
import pytest
from PIL import Image

from gas_monai import SYNTHETIC_NOTICE, api
from gas_monai.bundle import GENERATION, Bundle
from gas_monai.geometry import Region
from gas_monai.slides.phantom import draw_phantom
from gas_monai.slides.reader import open_slide
from tests.processes import extra_python, serving
from tests.samples import (
    GAS,
    bundle_command,
    largest_difference,
    paint_green,
    read_all,
    read_json,
    save_image,
    tissue_field,
)

REGION = Region(802, 611, 700, 500)


@pytest.fixture(scope="module")
def expected(converter, slide):
    return converter.open(open_slide(slide)).read(REGION)


def python_for(extra):
    return extra_python(extra) or pytest.skip(f"`make test` sets up the environment for {extra}")


def decoded(response):
    assert response.is_success, response.text
    image = Image.open(io.BytesIO(response.content))
    assert image.info["Description"].startswith(SYNTHETIC_NOTICE)
    return np.asarray(image)


def test_the_command_and_monais_command(slide, expected):
    result = subprocess.run(
        [*GAS, "convert", slide, "-o", "a.tiff", "--lossless"], capture_output=True, text=True, check=True
    )
    assert "cuFile" not in result.stdout + result.stderr and not Path("cufile.log").exists()
    subprocess.run(
        bundle_command(GENERATION, ["inference.json"], "inference", dataset_dir=slide, output_dir="b.png"), check=True
    )
    assert all(largest_difference(open_slide(name).read(REGION), expected) <= 1 for name in ("a.tiff", "b.png"))


@pytest.mark.parametrize("command", ["tile", "convert"])
def test_the_command_reads_a_slide_without_loading_cupy(small_slide, command):
    program = "import sys; from gas_monai.cli.main import main; print(main(), 'cupy' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", program, command, small_slide, "-o", "out"], capture_output=True, text=True, check=True
    )
    assert result.stdout.splitlines()[-1] == "0 False"


def test_the_bundles_parts_on_an_image_in_memory():
    bundle = Bundle(GENERATION)
    image = bundle["preprocessing"]({"image": tissue_field()})["image"]
    generated = bundle["postprocessing"]({"pred": bundle["inferer"](image[None], bundle["network"])[0]})["pred"]
    api.convert(save_image("a.png", tissue_field()), "b.png", mpp=0.5)
    assert np.array_equal(generated, read_all("b.png"))


def test_the_viewer_label_and_deploy_run_an_edited_workspace(work, small_slide):
    paint_green(work)
    Path("slides").mkdir()
    shutil.copy(small_slide, "slides")
    field = Region(400, 450, 16, 16)
    with serving("serve", "slides", "--bundles", work) as client:
        (listed,) = client.get("/api/slides").json()
        images = [decoded(client.get(f"/api/slides/{listed['id']}/generated.png", params=vars(field)))]
    with serving("label", "slides", "--bundles", work, python=python_for("label")) as client:
        region = json.dumps({"location": [field.x, field.y], "size": [field.width, field.height]})
        images.append(decoded(client.post("/infer/generation?image=small&output=image", data={"params": region})))
    deploy = [python_for("deploy"), "-m", "gas_monai.deploy", "-i", "slides", "-o", "out", "--bundles", work]
    subprocess.run(deploy, check=True)
    images.append(open_slide("out/small.tiff").read(field))
    assert all(largest_difference(image, np.full_like(image, (0, 255, 0))) <= 3 for image in images)


def test_the_viewer(slide, expected):
    shutil.copy(slide, ".")
    with serving("serve", ".") as client:
        (listed,) = client.get("/api/slides").json()
        assert (
            largest_difference(
                decoded(client.get(f"/api/slides/{listed['id']}/generated.png", params=vars(REGION))), expected
            )
            <= 1
        )


def test_monai_label(slide, expected, planted, classifier, small_slide):
    folder, lesions = planted
    Path("studies").mkdir()
    shutil.copy(slide, "studies/frozen.tiff")
    shutil.copy(folder / "frozen-1.tiff", "studies/lesion.tiff")
    blurred = draw_phantom().blurred
    draw_phantom().save(Path("studies/blurred.tiff"))
    with serving("label", "studies", "--classifier", classifier, python=python_for("label")) as client:

        def corners(model, image, **region):
            wsi = json.dumps({"location": [0, 0], "size": [0, 0], "params": {}} | region)
            response = client.post(
                f"/infer/wsi_v2/{model}", params={"image": image, "output": "asap"}, files={"wsi": (None, wsi)}
            )
            assert response.is_success, response.text
            firsts = (
                polygon.find(".//Coordinate") for polygon in ElementTree.fromstring(response.text).iter("Annotation")
            )
            return [(int(point.get("X")), int(point.get("Y"))) for point in firsts]

        assert list(client.get("/info/").json()["models"]) == ["generation", "assessment", "support"]
        region = json.dumps({"location": [REGION.x, REGION.y], "size": [REGION.width, REGION.height]})
        response = client.post(
            "/infer/generation", params={"image": "frozen", "output": "image"}, data={"params": region}
        )
        assert largest_difference(decoded(response), expected) <= 1
        assert corners("assessment", "blurred", location=[blurred.x + 9, blurred.y + 9], size=[99, 99]) == [
            (blurred.x, blurred.y)
        ]
        assert (lesions["frozen-1"].x, lesions["frozen-1"].y) in corners("support", "lesion")

        upload = {"file": ("patch.png", save_image("patch.png", tissue_field(256)).read_bytes())}
        assert "--mpp" in client.post("/infer/generation?output=image", files=upload).json()["detail"]
        assert decoded(
            client.post("/infer/generation?output=image", files=upload, data={"params": '{"mpp": 0.5}'})
        ).shape == (256, 256, 3)
        assert (
            client.post("/infer/generation", params={"image": str(small_slide), "output": "image"}).status_code == 404
        )
        assert client.get("/info/", headers={"origin": "http://other.example"}).status_code == 403


def test_monai_label_neither_hands_out_nor_changes_a_slide(small_slide):
    Path("studies").mkdir()
    stored = Path(shutil.copy(small_slide, "studies"))
    with serving("label", "studies", python=python_for("label")) as client:
        assert list(client.get("/datastore/?output=all").json()["objects"]) == ["small"]
        assert [client.head(f"/datastore/image?image={name}").status_code for name in ("small", "no")] == [200, 404]
        assert client.post("/infer/wsi/assessment?image=small&output=asap", json={"params": {}}).is_success
        refused = [
            client.get("/datastore/image?image=small"),
            client.get("/datastore/dataset"),
            client.put("/datastore/image?image=small", files={"file": ("small.tiff", b"other")}),
            client.delete("/datastore/image?id=small"),
            client.delete("/datastore/?id=small"),
        ]
    assert {response.status_code for response in refused} == {403}
    assert stored.read_bytes() == small_slide.read_bytes()


def test_monai_deploy_returns_a_derived_dicom_series(slide, expected, classifier, monkeypatch):
    python = python_for("deploy")
    subprocess.run([python, Path(__file__).with_name("write_dicom.py"), slide, "in"], check=True)
    shutil.copytree(classifier, "models/gas_support")
    monkeypatch.setenv("GAS_LOSSLESS", "1")
    subprocess.run([python, "-m", "gas_monai.deploy", "-i", "in", "-o", "out", "-m", "models"], check=True)

    (record,) = Path("out").glob("*.case.json")
    assert read_json(record)["prediction"]["models"] == 2 and list(Path("out").glob("*.html"))
    source = max(map(pydicom.dcmread, Path("in").iterdir()), key=lambda level: level.TotalPixelMatrixColumns)
    levels = list(Path("out").glob("*.dicom/*.dcm"))
    for level in map(pydicom.dcmread, levels):
        assert (level.StudyInstanceUID, level.PatientName, level.ImageType[0]) == (
            source.StudyInstanceUID,
            source.PatientName,
            "DERIVED",
        )
        assert level.SeriesInstanceUID != source.SeriesInstanceUID and "SYNTHETIC" in level.SeriesDescription
        assert level.DeviceSerialNumber != "SECRET"
        (derivation,) = level.SharedFunctionalGroupsSequence[0].DerivationImageSequence
        (image,) = derivation.SourceImageSequence
        assert image.ReferencedSOPInstanceUID == source.SOPInstanceUID and derivation.DerivationCodeSequence
        assert image.PurposeOfReferenceCodeSequence[0].CodeValue == "121322"
    assert largest_difference(open_slide(levels[0]).read(REGION), expected) <= 1

    Path("empty").mkdir()
    failed = subprocess.run(
        [python, "-m", "gas_monai.deploy", "-i", "empty", "-o", "out"], capture_output=True, text=True
    )
    assert failed.returncode == 1 and "holds no slide" in failed.stderr
