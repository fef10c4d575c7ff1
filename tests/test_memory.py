"""Running out of memory is one line, whichever library notices."""

import cv2
import numpy as np
import pytest
import torch

from gas_monai.generation.conversion import Conversion
from gas_monai.slides.backends import plain
from tests.samples import save_image, tissue_field

TOO_MUCH = {
    "NumPy": lambda *_: np.ones(2**50, np.uint8),
    "torch": lambda *_: torch.ones(2**50, dtype=torch.uint8),
    "OpenCV": lambda *_: cv2.resize(np.ones((1, 1, 4)), (2**23, 2**23)),
}


@pytest.mark.parametrize("library", TOO_MUCH)
@pytest.mark.parametrize(
    ("owner", "step"), [(Conversion, "pair"), (plain, "backend_of"), (plain._PlainBackend, "read")]
)
def test_it_is_never_taken_for_a_damaged_file_or_a_bug(gas, monkeypatch, library, owner, step):
    monkeypatch.setattr(owner, step, TOO_MUCH[library])
    said = gas(
        "convert", save_image("a.png", tissue_field(128)), "--mpp", 0.5, "-o", "out", fails="a.png: Ran out of memory."
    )
    assert len(said.err.splitlines()) == 1
