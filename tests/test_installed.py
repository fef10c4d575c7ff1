"""The package as users install it, run from an empty folder outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.processes import ROOT, serving
from tests.samples import QUICK_GAN, read_json, unpaired_folders


def pip(*arguments, **options):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True, **options)


@pytest.fixture
def source(tmp_path):
    """A repository with the files that git would publish, so without the packed OpenSeadragon."""
    listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Source"]):
        subprocess.run(["git", *step], cwd=tmp_path / "source", check=True)
    return tmp_path / "source"


@pytest.mark.parametrize("route", ["wheel", "git without Node"])
def test_an_installed_copy_runs_the_demo_the_viewer_and_training(route, source, tmp_path, monkeypatch):
    venv.create("env")
    python = tmp_path / "env/bin/python"
    if route == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", "dist", source)
        pip("--python", python, "install", "--no-deps", *Path("dist").glob("*.whl"))
    else:
        Path("only-git").mkdir()
        Path("only-git/git").symlink_to(shutil.which("git"))
        without_node = os.environ | {"PATH": str(tmp_path / "only-git")}
        pip("--python", python, "install", "--no-deps", f"git+{source.as_uri()}", env=without_node)
    # The dependencies are borrowed. A folder named in a .pth file brings no .pth files, so the checkout stays out.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    Path("empty").mkdir()
    monkeypatch.chdir("empty")

    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-models")}
    said = subprocess.check_output([tmp_path / "env/bin/gas", "demo"], text=True, env=offline)
    assert said.rstrip().endswith("serve gas-demo") and Path("gas-demo/results/before-after.png").is_file()
    with serving("serve", "gas-demo", python=python, env=offline) as client:
        assert [(slide["name"], slide["synthetic"]) for slide in client.get("/api/slides").json()] == [
            ("frozen.tiff", False),
            ("results/ffpe-like.tiff", True),
        ]
        assert "openseadragon" in client.get("/vendor/openseadragon.min.js").text

    subprocess.run([tmp_path / "env/bin/gas", "init", "work"], check=True)
    settings = QUICK_GAN | {
        "weights": "models",
        "dataset_dir": unpaired_folders(tmp_path / "data"),
        "output_dir": "run",
    }
    options = [f"--{key}={value}" for key, value in settings.items()]
    subprocess.run(
        [python, "-m", "monai.bundle", "run", "training", "--config_file", "configs/train.json", *options],
        cwd="work/gas_generation",
        check=True,
    )
    assert read_json("work/gas_generation/run/model.json")["epoch"] == 1
