import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from gas_monai import api
from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT
from gas_monai.cli.main import main
from gas_monai.cli.workspace import init
from gas_monai.slides.phantom import draw_phantom
from tests.samples import PLANTED_ENCODER, QUICK_GAN, graded_folders, planted_cohort, unpaired_folders

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setattr(logging.getLogger("gas_monai"), "propagate", True)  # an earlier command turned it off
    handlers = logging.root.handlers[:]
    yield
    for added in set(logging.root.handlers) - set(handlers):  # a bundle's logging.conf holds this test's stderr
        logging.root.removeHandler(added)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("GAS_TEST_DATA"):
        pytest.skip("GAS_TEST_DATA does not name the folder of real slides and tiles")
    return (Path(__file__).parents[1] / os.environ["GAS_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def phantom():
    return draw_phantom(2301, 1567)


@pytest.fixture(scope="session")
def slide(phantom, tmp_path_factory):
    return phantom.save(tmp_path_factory.mktemp("slide") / "frozen.tiff", lossless=True)


@pytest.fixture(scope="session")
def small_slide(tmp_path_factory):
    return draw_phantom(1100, 900, seed=1).save(tmp_path_factory.mktemp("small") / "small.tiff")


@pytest.fixture(scope="session")
def converter():
    return api.load_converter()


@pytest.fixture(scope="session")
def scorer():
    return api.load_scorer()


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    """Slides with and without a lesion, and their bags as frozen, generated and FFPE."""
    folder = tmp_path_factory.mktemp("planted")
    lesions = planted_cohort(folder)
    api.features(folder / "slides.csv", folder / "bags", encoder=PLANTED_ENCODER)
    api.features(folder / "slides.csv", folder / "bags", encoder=PLANTED_ENCODER, convert=True)
    return folder, lesions


@pytest.fixture(scope="session")
def classifier(planted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    settings = {"task": "margin", "train_on": "generated", "folds": 2, "epochs": 30, "tracking_dir": folder}
    api.crossval(planted[0] / "bags", folder, **settings)
    return folder


@pytest.fixture
def quick(planted, tmp_path):
    """Settings for a few steps of training, by bundle."""
    return {
        GENERATION: {"dataset_dir": unpaired_folders(tmp_path / "unpaired"), **QUICK_GAN},
        ASSESSMENT: {"dataset_dir": graded_folders(tmp_path / "graded"), "depth": 3, "epochs": 1, "batch_size": 2},
        SUPPORT: {"dataset_dir": planted[0] / "bags", "train_on": "frozen", "epochs": 2},
    }


@pytest.fixture
def work(tmp_path):
    """A workspace to edit."""
    init(tmp_path / "workspace")
    return tmp_path / "workspace"


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def gas(capsys):
    """Runs the command in this process. It must succeed, unless `fails` gives text that its error must hold."""

    def run(*arguments, fails=None):
        capsys.readouterr()
        outcome = Outcome(main([*["--debug"] * (fails is None), *map(str, arguments)]), *capsys.readouterr())
        assert outcome.status == (fails is not None), outcome.err
        assert (fails or "") in outcome.err
        assert "Traceback" not in outcome.err and "--debug" not in outcome.err
        return outcome

    return run
