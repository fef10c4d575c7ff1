import cv2
import h5py
import numpy as np
import pytest
from monai.data import DataLoader
from monai.transforms import Compose

from gas_monai.data.transforms import JudgeTiled, PixelsToTensord, SlideTiles, TileSlided
from gas_monai.slides.filters import TileFilter, Verdict
from gas_monai.slides.reader import open_slide, slide_from_pixels
from gas_monai.slides.tissue import TissueFinder
from gas_monai.tables.inputs import list_inputs
from tests.samples import read_all, tissue_field, write_tiff

# Scenes are 6 × 6 mm at 2 µm/px.
SIDE = 3000
TISSUE = np.tile(cv2.resize(tissue_field(), (125, 125), interpolation=cv2.INTER_AREA), (24, 24, 1))


def disc(x, y, radius, thickness=-1):
    return cv2.circle(np.zeros((SIDE, SIDE), np.uint8), (x, y), radius, 1, thickness) > 0


def scene(*layers, glass=(243, 243, 243)):
    pixels = np.full((SIDE, SIDE, 3), 243.0, np.float32)
    for where, paint in layers:
        pixels[where] = paint[where] if isinstance(paint, np.ndarray) else paint
    return (pixels * np.array(glass, np.float32) / 243).astype(np.uint8)


def found_share(pixels, *areas):
    mask = TissueFinder()(slide_from_pixels(pixels, 2.0)).mask
    return [mask[area[2::4, 2::4]].mean() for area in areas]


@pytest.mark.parametrize("glass", [(243, 243, 243), (255, 255, 255), (205, 205, 205), (232, 205, 226)])
def test_a_ring_and_a_small_fragment_are_tissue_on_any_glass(glass):
    ring, fragment = disc(1200, 1200, 800, 250), disc(2600, 2600, 75)
    outside = ~(disc(1200, 1200, 800, 330) | disc(2600, 2600, 115))
    assert found_share(scene((ring | fragment, TISSUE), glass=glass), ring, fragment, outside) == pytest.approx(
        [1, 1, 0], abs=0.01
    )


def test_pale_fat_beside_dark_tissue_is_kept():
    fat, rng = np.full((SIDE, SIDE, 3), 241, np.uint8), np.random.default_rng(0)
    for x in range(0, SIDE, 40):
        for y in range(0, SIDE, 40):
            cv2.circle(fat, (x + int(rng.integers(8)), y + int(rng.integers(8))), 22, (226, 180, 208), 1, cv2.LINE_AA)
    dark, pale = disc(900, 1500, 600), disc(2000, 1500, 600)
    within_outer_membranes = disc(2000, 1500, 560)
    assert min(found_share(scene((pale, fat), (dark, TISSUE // 2)), dark, within_outer_membranes)) > 0.99


@pytest.mark.parametrize("colour", [(30, 130, 80), (30, 50, 170), (25, 25, 25), (205, 30, 35)])
def test_pen_is_not_tissue_but_ink_on_a_margin_is(colour):
    tissue, margin, pen = disc(1500, 1500, 600), disc(1500, 1500, 610, 30), disc(1500, 1500, 1100, 120)
    assert found_share(scene((tissue, TISSUE), (margin | pen, colour)), tissue, margin, pen) == pytest.approx(
        [1, 1, 0], abs=0.01
    )


def test_pink_glass_on_a_real_slide_is_not_tissue(data):
    tissue = TissueFinder()(open_slide(data / "slides/breast-pink-glass.jpg", 0.69))
    assert 7 < tissue.area_mm2 < 8.5 and not tissue.mask[int(0.65 * len(tissue.mask)) :].any()


def test_the_filters_tell_tissue_from_glass_and_blur():
    tile, judge = tissue_field(), TileFilter()
    assert judge(tile) is Verdict.KEPT
    assert judge(np.full_like(tile, 238)) is Verdict.BACKGROUND
    assert judge(cv2.GaussianBlur(tile, (0, 0), 3)) is Verdict.BLURRED


def test_the_blur_filter_agrees_with_the_real_pair(data):
    verdicts = [TileFilter()(read_all(data / f"focus/{name}.png", 0.5)) for name in ("sharp", "blurred")]
    assert verdicts == [Verdict.KEPT, Verdict.BLURRED]


def test_tile_writes_level_0_coordinates_in_clams_layout(gas, phantom):
    write_tiff("a.tiff", cv2.resize(phantom.pixels, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST), 0.25)
    gas("tile", "a.tiff", "-o", "out")
    with h5py.File("out/a.h5") as file:
        coords, side = file["coords"][()], file["coords"].attrs["patch_size"]
    assert side == 1024 and not (coords % 1024).any() and len(coords) >= 8
    assert all(phantom.tissue[y // 2 :, x // 2 :][:512, :512].any() for x, y in coords)
    assert cv2.imread("out/a.tiles.png").std() > 10


def test_transforms_and_the_dataset_give_the_same_tiles(slide, small_slide):
    found = Compose([TileSlided()])({"image": slide})
    tiles = SlideTiles(
        list_inputs([slide, small_slide]), kept_only=False, transform=Compose([JudgeTiled(), PixelsToTensord("image")])
    )
    items = [batch for batch in DataLoader(tiles, num_workers=2) if batch["slide_id"] == ["frozen"]]
    assert sorted((int(item["x"]), int(item["y"])) for item in items) == sorted((r.x, r.y) for r in found["regions"])
    assert items[0]["image"].shape == (1, 3, 512, 512)
