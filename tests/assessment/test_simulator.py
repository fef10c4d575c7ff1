import numpy as np
import pytest
import torch

from gas_monai.assessment.labels import FAULTS, GOOD, POOR
from gas_monai.assessment.simulator import FaultSimulator
from gas_monai.bundle import ASSESSMENT, Bundle
from gas_monai.losses.quality import CriteriaLoss
from tests.samples import save_image, tissue_field, write_rows

HARMLESS = ("frozen", "stain", "solid", "fat", "edge", "softness", "tint", "jpeg")


@pytest.mark.parametrize("fault", range(1, 4))
def test_a_fault_changes_the_cells_that_it_labels_poor_and_hardly_the_good_ones(fault):
    simulator, tile = FaultSimulator(**{f"{trait}_chance": -1 for trait in HARMLESS}), tissue_field()
    poor, good = [], []
    for seed in range(16):
        image, cells = simulator(
            tile, False, np.full(4, GOOD), np.arange(4) == fault, None, np.random.default_rng(seed)
        )
        change = np.abs(image - tile.astype(float)).reshape(16, 32, 16, -1).mean((1, 3))
        poor += change[cells[fault] == POOR].tolist()
        good += change[cells[fault] == GOOD].tolist()
        assert not (np.delete(cells, fault, 0) == POOR).any()
    assert np.median(poor) > 4 and np.percentile(good, 95) < 2


def test_no_frozen_tile_is_a_clean_example_for_ice_whatever_its_label():
    rows = [
        {
            "path": save_image(f"{n}.png", tissue_field(256, n)),
            "domain": ["frozen", "ffpe"][n % 2],
            "ice_crystals": "good",
        }
        for n in range(4)
    ]
    tiles = Bundle(ASSESSMENT, ["train.json"], dataset_dir=write_rows("m.csv", rows), simulated_faults=12)[
        "data"
    ].training
    ice = FAULTS.index("ice_crystals")
    clean = {patient for index, patient in enumerate(tiles.patients) if (tiles[index]["cells"][ice] == GOOD).any()}
    assert clean == set(tiles.patients[tiles.labels[:, ice] == GOOD]) == set(tiles.patients) & {"1", "3"} != set()


def test_poor_odds_move_the_best_answer_by_that_factor():
    poorness, labels = torch.zeros(1, requires_grad=True), torch.tensor([POOR, GOOD]).reshape(2, 1, 1)
    loss, optimizer = CriteriaLoss([[1, 1]], poor_odds=[3]), torch.optim.SGD([poorness], 2)
    for _ in range(50):
        optimizer.zero_grad()
        loss(torch.cat([poorness, torch.zeros(1)]).expand(2, 1, 1, 2), labels).backward()
        optimizer.step()
    assert poorness.exp().item() == pytest.approx(3, rel=1e-3)
