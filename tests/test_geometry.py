import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gas_monai.data.sampling import spread_over_slide
from gas_monai.geometry import Region, TileGrid

edges, sides = st.integers(-300, 300), st.integers(1, 300)
regions = st.builds(Region, edges, edges, sides, sides)


@given(regions, st.integers(8, 200))
def test_pieces_cover_a_region_exactly_once(region, side):
    covered = np.zeros((region.height, region.width), int)
    for piece in region.split(side):
        covered[piece.within(region)] += 1
    assert (covered == 1).all()


@given(regions, st.integers(1, 64))
def test_aligning_grows_a_region_as_little_as_it_can(region, step):
    aligned = region.aligned(step)
    assert region.clipped(aligned) == region
    assert all(edge % step == 0 for edge in (aligned.x, aligned.y, aligned.right, aligned.bottom))
    assert (
        max(region.x - aligned.x, region.y - aligned.y, aligned.right - region.right, aligned.bottom - region.bottom)
        < step
    )


@given(regions, regions)
def test_clipping_is_intersection(a, b):
    def overlap(start, end, other_start, other_end):
        return len(set(range(start, end)) & set(range(other_start, other_end)))

    assert (
        a.clipped(b).area
        == b.clipped(a).area
        == overlap(a.x, a.right, b.x, b.right) * overlap(a.y, a.bottom, b.y, b.bottom)
    )


@given(st.floats(0.1, 2), st.integers(0, 400), st.integers(0, 400))
def test_tiles_stay_neighbours_at_level_0_and_do_not_drift(mpp, row, column):
    grid = TileGrid(Region(0, 0, 10**6, 10**6), 0.5, (mpp, mpp))
    tile, below_right = grid.level0(grid.tile(row, column)), grid.level0(grid.tile(row + 1, column + 1))
    assert (tile.right, tile.bottom) == (below_right.x, below_right.y)
    assert abs(tile.x - column * 256 / mpp) <= 0.5001


def test_a_sample_reaches_every_part_of_the_slide():
    sample = spread_over_slide(list(Region(0, 0, 64 * 512, 64 * 512).split(512)), 64)
    assert len({(tile.x // 4096, tile.y // 4096) for tile in sample}) == 64
