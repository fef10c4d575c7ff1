"""The package as users install it, run from an empty folder outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from gas_monai import __version__
from tests.processes import ROOT, extra_python, free_port, serving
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


@pytest.mark.parametrize("route", ["wheel", "git with a Python index alone"])
def test_an_installed_copy_runs_the_demo_the_viewer_and_training(route, source, tmp_path, monkeypatch):
    venv.create("env")
    python = tmp_path / "env/bin/python"
    if route == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", "dist", source)
        pip("--python", python, "install", "--no-deps", *Path("dist").glob("*.whl"))
    else:
        closed = {"npm_config_registry": f"http://127.0.0.1:{free_port()}", "npm_config_cache": str(tmp_path / "npm")}
        pip("--python", python, "install", "--no-deps", f"git+{source.as_uri()}", env=os.environ | closed)
    # The dependencies are borrowed. A folder named in a .pth file brings no .pth files, so the checkout stays out.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    Path("empty").mkdir()
    monkeypatch.chdir("empty")

    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "no-models")}
    said = subprocess.check_output([tmp_path / "env/bin/gas", "demo"], text=True, env=offline)
    assert said.rstrip().endswith("serve gas-demo") and Path("gas-demo/results/before-after.png").is_file()
    with serving("serve", "gas-demo", python=python, env=offline) as client:
        assert sorted((slide["name"], slide["synthetic"]) for slide in client.get("/api/slides").json()) == [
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


def test_the_deploy_package_lists_what_the_project_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = [*project["dependencies"], *project["optional-dependencies"]["deploy"]]
    listed = (ROOT / "gas_monai/deploy/requirements.txt").read_text().splitlines()[1:]
    assert sorted(listed) == sorted(line for line in needed if not line.startswith("monai-deploy"))
    assert f"version: {__version__}\n" in (ROOT / "gas_monai/deploy/app.yaml").read_text()


def test_the_folder_that_the_manual_packages_runs_as_the_container_would_run_it(source, small_slide):
    python = extra_python("deploy") or pytest.skip("`make test` sets up the environment for deploy")
    pip("install", "--no-deps", "--target", "app", source)
    for name in ("__main__.py", "requirements.txt"):
        shutil.copy(Path("app/gas_monai/deploy", name), "app")
    Path("in").mkdir()
    shutil.copy(small_slide, "in")
    subprocess.run([python, "app", "-i", "in", "-o", "out"], check=True, env=os.environ | {"GAS_FORCE_MPP": "0.25"})
    assert read_json("out/small.case.json")["conversion"]["size"] == [550, 450]
