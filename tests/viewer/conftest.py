import shutil
from pathlib import Path

import pytest

from gas_monai.slides.phantom import save_slide
from gas_monai.viewer.study_builder import build_study
from tests.processes import serving
from tests.samples import read_all, save_image, tissue_field, write_rows
from tests.viewer.helpers import OWNER_TOKEN


def stock(folder, slide, small_slide):
    """A folder to serve, with a study of two patches of each kind, and a table of reference diagnoses."""
    shutil.copy(slide, folder / "frozen.tiff")
    shutil.copy(small_slide, folder / "=small <img src=x onerror=alert(1)>.tiff")
    save_image(folder / "sub/no scale.png", tissue_field())
    ffpe = save_slide(folder / ".sources/ffpe.tiff", read_all(slide)[::-1].copy())
    manifest = write_rows(
        folder / ".sources/study.csv", [{"path": slide, "domain": "frozen"}, {"path": ffpe, "domain": "ffpe"}]
    )
    build_study(manifest, folder, patches=2, patch_px=256)
    write_rows(folder / "reference.csv", [{"slide_id": "frozen", "reference": "Malignant"}])
    return folder


@pytest.fixture(scope="module")
def served(tmp_path_factory, slide, small_slide):
    return stock(Path(tmp_path_factory.mktemp("served")), slide, small_slide)


@pytest.fixture(scope="module")
def client(served, classifier):
    options = "--reference", served / "reference.csv", "--classifier", classifier
    with serving("serve", served, *options, env={"GAS_OWNER_TOKEN": OWNER_TOKEN}) as client:
        yield client
