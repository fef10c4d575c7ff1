import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gas_monai.geometry import Region, in_reading_order
from gas_monai.slides.backends.tile_cache import read_by_tile

IMAGE = np.random.default_rng(0).integers(256, size=(700, 900, 3), dtype=np.uint8)
BOUNDS = Region(0, 0, 900, 700)
regions = st.builds(Region, st.integers(0, 899), st.integers(0, 699), st.integers(1, 900), st.integers(1, 700))


@given(st.lists(regions, min_size=1, max_size=4), st.tuples(st.integers(16, 1000), st.integers(16, 1000)))
def test_any_reads_give_the_image_and_decode_no_pixel_twice(wanted, tile_size):
    decodings, level = np.zeros(IMAGE.shape[:2], int), object()

    def decode(tile):
        assert tile.x % tile_size[0] == tile.y % tile_size[1] == 0
        decodings[tile.within(BOUNDS)] += 1
        return IMAGE[tile.within(BOUNDS)]

    for region in (region.clipped(BOUNDS) for region in wanted):
        assert np.array_equal(read_by_tile(decode, level, BOUNDS, tile_size, region), IMAGE[region.within(BOUNDS)])
    assert decodings.max() == 1


def test_a_section_too_wide_for_the_cache_is_still_decoded_about_once():
    bounds, level, decoded = Region(0, 0, 61_440, 8192), object(), []

    def decode(tile):
        decoded.append(tile)
        return IMAGE[: tile.height, : tile.width]

    for block in in_reading_order(bounds.split(1024)):
        read_by_tile(decode, level, bounds, (256, 256), block.grown(40).clipped(bounds))
    assert len(decoded) < 1.1 * len(set(decoded))
