import csv
import io
import socket
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from gas_monai import SYNTHETIC_NOTICE
from gas_monai.errors import GasError
from gas_monai.progress import progress_bar
from gas_monai.viewer.database import SCHEMA_VERSION, Database
from gas_monai.viewer.jobs import Job, Jobs, Lane, Loader
from gas_monai.viewer.library import slide_id
from gas_monai.viewer.pictures import PictureCache
from tests.processes import wait_for
from tests.samples import read_json, save_image, tissue_field
from tests.viewer.helpers import OWNER

SLIDE = f"/api/slides/{slide_id('frozen.tiff')}"
FIELD = {"x": 700, "y": 500, "width": 256, "height": 256}


def names(client):
    return [slide["name"] for slide in client.get("/api/slides").json()]


def read(client, reader, stage, diagnosis="benign", confidence=1, browser=""):
    form = {"stage": stage, "diagnosis": diagnosis, "confidence": confidence}
    return client.post(f"{SLIDE}/reads", params={"reader": reader, "browser": browser}, json=form)


def raw(client, head, body=b""):
    """Sends the start of a request and gives the connection."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    fields = f"Host: 127.0.0.1:{client.base_url.port}\r\nAuthorization: {client.headers['authorization']}"
    connection.sendall(f"{head}\r\n{fields}\r\n\r\n".encode() + body)
    return connection


def test_a_token_is_always_required_and_host_and_origin_are_checked(client):
    with httpx.Client(base_url=client.base_url, trust_env=False) as stranger:
        assert {
            stranger.get(path).status_code
            for path in ("/", "/main.js", "/api/slides", "/api/slides?token=é", "/api/reads.csv")
        } == {401}
        assert "HttpOnly" in stranger.get(client.link).headers["set-cookie"]
        assert stranger.get("/api/slides").is_success
    for header in (
        {"host": "other.example"},
        {"origin": "http://other.example"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ):
        assert client.get("/api/slides", headers=header).status_code == 403


def test_only_slides_under_the_folder_are_reachable_and_no_label(client, served):
    (served / "link.png").symlink_to(save_image("outside.png", tissue_field(256)).absolute())
    save_image(served / "frozen_label.jpg", tissue_field(256))
    assert not {"link.png", "frozen_label.jpg", ".sources/ffpe.tiff"} & set(names(client))
    for name in ("link.png", "frozen_label.jpg", "../outside.png", ".gas/viewer.db"):
        assert client.get(f"/api/slides/{slide_id(name)}/thumbnail.jpg").status_code == 404
    assert client.get("/%2e%2e/server.py").status_code == 404


def test_tiles_are_the_slides_pixels_at_every_level(client, phantom):
    tile = np.asarray(Image.open(io.BytesIO(client.get(f"{SLIDE}/tiles/0/1_1.jpg").content)))
    assert np.abs(tile.astype(int) - phantom.pixels[512:1024, 512:1024]).mean() < 4
    assert Image.open(io.BytesIO(client.get(f"{SLIDE}/tiles/3/0_0.jpg").content)).size == (288, 196)
    assert [client.get(f"{SLIDE}/tiles/{tile}.jpg").status_code for tile in ("0/9_0", "20/0_0", "0/-1_0")] == [
        404,
        404,
        422,
    ]


def test_regions_are_marked_and_limited(client):
    assert (
        Image.open(io.BytesIO(client.get(f"{SLIDE}/generated.jpg", params=FIELD).content)).info["comment"].decode()
        == SYNTHETIC_NOTICE
    )
    statuses = [
        client.get(f"{SLIDE}/generated.jpg", params=FIELD | change).status_code
        for change in ({"width": 10**6}, {"x": 2300}, {"width": 0})
    ]
    assert statuses == [413, 422, 422]


def test_an_upload_never_replaces_a_slide_and_a_broken_one_leaves_nothing(client, served, small_slide):
    content, before = small_slide.read_bytes(), sorted(served.iterdir())
    refused = [
        ("frozen.tiff", content),
        ("../up.tiff", content),
        ("a.exe", content),
        ("cut.tiff", content[:30_000]),
        ("text.svs", b"hello"),
    ]
    assert [client.put("/api/slides", params={"name": name}, content=body).status_code for name, body in refused] == [
        409,
        422,
        422,
        422,
        422,
    ]
    with raw(client, "PUT /api/slides?name=big.tiff HTTP/1.1\r\nContent-Length: 99000000000") as connection:
        assert b" 413 " in connection.recv(100)
    with raw(client, f"PUT /api/slides?name=half.tiff HTTP/1.1\r\nContent-Length: {len(content)}", content[:9000]):
        wait_for(lambda: sorted(served.iterdir()) != before)
    wait_for(lambda: sorted(served.iterdir()) == before, seconds=20)
    assert client.put("/api/slides", params={"name": "新 #1.TIFF"}, content=content).json()["state"] == "ready"
    assert (served / "新 #1.TIFF").read_bytes() == content


def test_the_first_read_locks_once_generated_pixels_are_shown(client):
    assert read(client, "=Dr Li", "converted").status_code == 409
    assert read(client, "=Dr Li", "frozen", "malignant").is_success and read(client, "=Dr Li", "frozen").is_success
    client.get(f"{SLIDE}/generated.jpg", params=FIELD | {"reader": "=dr  li"})
    assert read(client, "=Dr Li", "frozen", "malignant").status_code == 409
    assert read(client, "=Dr Li", "converted", "malignant", 3).is_success

    client.get(f"{SLIDE}/generated.jpg", params=FIELD | {"browser": "b1"})
    assert read(client, "Peeker", "frozen", browser="b1").status_code == 409

    first, second = csv.DictReader(io.StringIO(client.get("/api/reads.csv", headers=OWNER).content.decode("utf-8-sig")))
    assert (first["reader"], first["diagnosis"], first["regions_converted"], first["reference"]) == (
        "'=Dr Li",
        "benign",
        "0",
        "malignant",
    )
    assert (second["regions"], second["weights_sha256"]) == (
        '["700,500,256,256"]',
        client.get("/api/settings").json()["weights"],
    )
    summary = client.get("/api/reads/summary", headers=OWNER).json()["all"]
    assert [summary["accuracy"][stage]["value"] for stage in ("frozen", "converted")] == [0, 1]
    assert summary["confidence"]["difference"]["value"] == 2


def test_the_whole_slide_converts_in_the_background_as_the_command_does(client, slide, gas):
    client.post(f"{SLIDE}/jobs/convert")
    job = wait_for(lambda: (job := client.get(f"{SLIDE}/jobs/convert").json())["state"] == "done" and job)
    gas("convert", slide, "-o", "a.tiff")
    assert client.get(f"{SLIDE}/converted.tiff").content == Path("a.tiff").read_bytes()
    assert job["result"]["tiles"] == read_json("a.tiff.change.geojson")


@pytest.mark.parametrize("route", ["thumbnail", "tiles", "prediction", "study"])
def test_every_route_to_generated_pixels_locks_the_first_read(client, route):
    who = {"reader": f"By {route}"}
    if route == "prediction":
        client.post(f"{SLIDE}/jobs/attention")
        wait_for(lambda: client.get(f"{SLIDE}/jobs/attention", params=who).json()["state"] == "done")
    elif route == "study":
        assert client.get("/api/studies/1", params=who).json()["first_reads_at_stake"] == 1
        client.get("/api/studies/1/patch.png", params=who | {"position": 0}).raise_for_status()
    else:
        wait_for(lambda: client.post(f"{SLIDE}/jobs/convert").json()["state"] == "done")
        download = client.get(f"{SLIDE}/converted.tiff").content
        copy = client.put("/api/slides", params={"name": f"{route}.tif"}, content=download).json()
        picture = "thumbnail.jpg" if route == "thumbnail" else "tiles/0/1_1.jpg"
        assert client.get(f"/api/slides/{copy['id']}/{picture}", params=who).headers["cache-control"] == "no-store"
    assert read(client, who["reader"], "frozen").status_code == 409
    assert not client.get(f"{SLIDE}/reads", params={"reader": "Somebody else"}).json()["locked"]


def test_results_are_the_owners_until_the_study_is_closed(client):
    assert client.get("/api/reads.csv").status_code == 403
    assert client.get("/api/reads/summary", params={"reader": "N"}).json() == {
        "closed": False,
        "frozen": 0,
        "converted": 0,
    }
    assert client.post("/api/studies/0/closed", json={"closed": True}).status_code == 403


def test_a_page_of_an_older_version_of_the_slide_is_refused(client):
    form = {"stage": "frozen", "diagnosis": "benign", "confidence": 1}
    assert client.get(f"{SLIDE}/tiles/0/0_0.jpg", params={"v": "old"}).status_code == 409
    assert client.post(f"{SLIDE}/reads", params={"v": "old", "reader": "Late"}, json=form).status_code == 409


def endless():
    with progress_bar("", 10**9) as advance:
        while True:
            advance(1)


def is_paused(job):
    before = job.done
    time.sleep(0.2)
    return job.done <= before + 1


@pytest.fixture
def jobs():
    with closing(Jobs(str)) as jobs:
        yield jobs


def test_a_job_waits_for_clicks_and_for_more_urgent_jobs_and_can_be_cancelled(jobs):
    background, queued, urgent = Job(endless, Lane.UNASKED), Job(endless, Lane.UNASKED), Job(endless, Lane.VERDICT)
    jobs.start("background", background)
    jobs.start("queued", queued)
    wait_for(lambda: background.done > 10)
    with jobs.precedence():
        assert is_paused(background)
    jobs.start("urgent", urgent)
    wait_for(lambda: urgent.done > 10)
    assert is_paused(background)
    assert [jobs.progress(job)["waits_for"] for job in (background, queued, urgent)] == ["jobs", "jobs", ""]
    jobs.cancel("urgent")
    wait_for(lambda: not is_paused(background))
    jobs.start("queued", Job(endless))
    wait_for(lambda: queued.done > 10)
    assert urgent.state == "cancelled" and is_paused(background)


def test_a_stalled_model_holds_up_no_other_job_and_a_failed_one_is_tried_again(jobs):
    arrives, outcomes = threading.Event(), iter([0, 1])
    model = Loader(lambda: arrives.wait() and 1 / next(outcomes))
    stalled, cancelled, other = Job(model, needs=model.start()), Job(model, needs=model.start()), Job(lambda: 5)
    for key, job in enumerate([stalled, cancelled, other]):
        jobs.start(key, job)
    jobs.cancel(1)
    assert wait_for(lambda: other.result) == 5
    assert (jobs.progress(stalled)["waits_for"], cancelled.state) == ("model", "cancelled")
    arrives.set()
    assert "zero" in wait_for(lambda: stalled.problem) and model() == 1


def test_the_picture_cache_is_bounded():
    cache, made = PictureCache(100_000), []
    for key in [*range(30), 29, 0]:
        cache.get(key, lambda key=key: made.append(key) or (bytes(10_000),))
    assert made == [*range(30), 0]


def test_the_blinded_study_gives_nothing_away_and_scores_its_readers(client, served):
    with sqlite3.connect(served / ".gas/viewer.db") as database:
        stored = database.execute("SELECT png, kind, source, x, y FROM patches").fetchall()
    kinds = {Image.open(io.BytesIO(png)).tobytes(): kind for png, kind, *_ in stored}
    assert len({row[2:] for row in stored}) == 8

    orders, looks = [], set()
    for reader in ("Right", "Wrong", "Also right"):
        orders.append([])
        for position in range(8):
            for route in ("results", "answers.csv"):
                assert reader not in client.get(f"/api/studies/1/{route}", headers=OWNER).text
            part = client.get("/api/studies/1", params={"reader": reader}).json()["part"]
            patch = client.get("/api/studies/1/patch.png", params={"reader": reader, "position": position})
            image = Image.open(io.BytesIO(patch.content))
            looks.add(
                (len(patch.content), str(image.info), *(item for item in patch.headers.items() if item[0] != "date"))
            )
            orders[-1].append(image.tobytes())
            says_generated = (kinds[image.tobytes()] == "generated") != (reader == "Wrong")
            answer = {"position": position, "answer": "generated" if says_generated else part, "seconds": 1}
            other = answer | {"answer": part if says_generated else "generated"}
            spelt = {"reader": reader.upper() if position % 2 else reader}
            sent = [client.post("/api/studies/1/answers", params=spelt, json=form) for form in (answer, answer, other)]
            assert [response.status_code for response in sent] == [200, 200, 409]
            assert sent[1].json()["position"] == position + 1
    assert len(looks) == 1 and len(set(map(tuple, orders))) > 1 and all(set(order) == set(kinds) for order in orders)
    for part in client.get("/api/studies/1/results", headers=OWNER).json().values():
        assert [(row["accuracy"]["value"], row["p"]) for row in part["readers"]] == [(1, 0.125), (1, 0.125), (0, 0.125)]
        assert part["agreement"]["observed"] == pytest.approx(1 / 3)
    exported = client.get("/api/studies/1/answers.csv", headers=OWNER).content.decode("utf-8-sig")
    assert {row["reader"] for row in csv.DictReader(io.StringIO(exported))} == {"Right", "Wrong", "Also right"}
    own = client.get("/api/studies/1/results", params={"reader": "wrong"}).json()["ffpe"]["readers"]
    assert [row["reader"] for row in own] == ["Wrong"] and client.get("/api/studies/1/answers.csv").status_code == 403


def test_a_database_from_a_newer_release_is_left_alone():
    database = Database(Path("state"))
    assert database.query("PRAGMA user_version")[0][0] == SCHEMA_VERSION
    database.query(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")
    with pytest.raises(GasError, match="newer"):
        Database(Path("state"))
