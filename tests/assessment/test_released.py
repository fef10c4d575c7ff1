"""Quality weights from 0.1.0. `scores.json` is what that release gave for the drawn field."""

import cv2
import numpy as np
import pytest

from gas_monai import api
from tests.samples import RELEASED, read_json, read_rows, save_image, tissue_field


def test_they_give_their_old_scores():
    stored = np.load(RELEASED / "drawn-field.npz")
    field = stored[stored.files[0]]
    scores = api.load_scorer(RELEASED / "quality", precision="float32").score(
        [field, cv2.GaussianBlur(field, (0, 0), 1.6)]
    )
    assert np.asarray(scores) == pytest.approx(
        np.array([*read_json(RELEASED / "quality/scores.json").values()]), abs=1e-4
    )


def test_their_focus_on_a_coarse_scan_is_kept_but_decides_no_verdict(gas):
    coarse = save_image("coarse.png", cv2.resize(cv2.GaussianBlur(tissue_field(), (0, 0), 2), (256, 256)))
    gas("assess", coarse, "--mpp", 1, "-o", "out", "--weights", RELEASED / "quality")
    (row,) = read_rows("out/summary.csv")
    assert float(row["focus"]) < 0.5 and row["verdict"] != "rescan" and "Focus cannot be judged" in row["reason"]
