"""The viewer with the programs around it: a proxy in front, and a spreadsheet behind."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from gas_monai.viewer.library import slide_id
from gas_monai.viewer.readers import Visitor
from gas_monai.viewer.studies import Studies
from gas_monai.viewer.web import csv_response
from tests.processes import ROOT, free_port, running, wait_for
from tests.samples import GAS
from tests.viewer.helpers import Study
from tests.viewer.pages import AT_20X, FIELD, Tab


def program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not found and not os.environ.get("CI"):
        pytest.skip(f"needs {name}, which .ci/run installs")
    return found or name


def is_listening(port):
    socket.create_connection(("127.0.0.1", port)).close()
    return True


def test_copy_link_and_uploads_work_behind_the_manuals_nginx(new_tab, served, phantom, tmp_path):
    nginx, inner, outer, token = program("nginx"), free_port(), free_port(), "a-token-for-the-proxied-viewer"
    certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -out gas.example.org.pem -keyout"
    subprocess.run([program("openssl"), *certificate.split(), "gas.example.org.key"], check=True, capture_output=True)
    server = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/viewer.md").read_text(), re.DOTALL)[1]
    server = server.replace(":8400;", f":{inner};").replace("listen 443", f"listen 127.0.0.1:{outer}")
    server = server.replace("/etc/ssl", str(tmp_path))
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    alone = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
    Path("nginx.conf").write_text(f"{alone} http {{ access_log off; {folders} {server} }}")
    public = f"https://localhost:{outer}"
    with (
        running([*GAS, "serve", served, "--port", inner, "--public-url", public], {"GAS_TOKEN": token}),
        running([nginx, "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"]),
    ):
        wait_for(lambda: is_listening(inner) and is_listening(outer), OSError, 60)
        tab = new_tab(ignore_https_errors=True, permissions=["clipboard-read", "clipboard-write"])
        tab.page.goto(f"{public}/?token={token}")
        large = phantom.save(Path("large.tiff"), lossless=True)
        assert large.stat().st_size > 2**20  # nginx's own limit
        tab.page.locator("input[type=file]").set_input_files(large)
        expect(tab.page.get_by_role("link", name="large.tiff")).to_be_visible()
        tab.page.goto(f"{public}/#/slide/{slide_id('large.tiff')}?{AT_20X}&{FIELD}")
        tab.answer("Go on without a name")
        tab.press("Copy link")
        expect(tab.text("is copied")).to_be_visible()
        link = tab.page.evaluate("navigator.clipboard.readText()")
        assert link.startswith(f"{public}/#/slide/") and FIELD in link and token not in link
        assert [(cookie["secure"], cookie["httpOnly"]) for cookie in tab.page.context.cookies()] == [(True, True)]

        colleague = Tab(tab.page.context.new_page())
        tab.page.context.clear_cookies()
        colleague.page.goto(link)
        colleague.labelled("Link or token").fill(token)
        colleague.press("Open")
        colleague.answer("Go on without a name")
        expect(colleague.synthetic).to_be_visible()
        expect(colleague.labelled("Magnification")).to_have_text("20×")


@pytest.mark.parametrize("separator", [",", ";"])
def test_libreoffice_runs_nothing_in_the_exports(stock, separator, tmp_path):
    study, readers = Study(shutil.copytree(stock, "slides")), ["=1+1", "Müller;=2+2;", '李;"=3+3";+4']
    blinded = Studies(study.database, study.exposures)
    for reader in readers:
        study.read_twice("=small <img src=x onerror=alert(1)>.tiff", reader)
        for position in range(8):
            blinded.answer(1, Visitor(reader), position, "generated", 1)
    exports = {"reads": study.results.export(), "history": study.results.export(True), "answers": blinded.export(1)}
    for name, text in (exports | {"unguarded": 'a,=1+1,"x;=2+2;"\n'}).items():
        Path(f"{name}.csv").write_bytes(csv_response(text, name).body)
    options = f"-env:UserInstallation={tmp_path.as_uri()}/profile", f"--infilter=CSV:{ord(separator)},34,76"
    command = [program("soffice"), *options, "--headless", "--convert-to", "fods", *Path().glob("*.csv")]
    subprocess.run(command, check=True, capture_output=True)
    assert "table:formula=" in Path("unguarded.fods").read_text()
    for sheet in (Path(f"{name}.fods").read_text() for name in exports):
        assert "table:formula=" not in sheet and "Müller" in sheet and "李" in sheet
