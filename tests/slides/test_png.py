import io
from unittest import mock

import imagecodecs
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gas_monai.slides import png


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([(), (3,), (4,)]), st.integers(1, 900))
def test_two_libraries_read_back_any_image_however_it_is_cut_into_strips(height, width, channels, strip_bytes):
    pixels = np.random.default_rng(0).integers(0, 256, (height, 2 * width, *channels), np.uint8)[:, ::2]
    with mock.patch.object(png, "_STRIP_BYTES", strip_bytes):
        data = b"".join(png.png_parts(pixels, "Synthetic", 0.5))
    image = Image.open(io.BytesIO(data))
    assert np.array_equal(image, pixels) and np.array_equal(imagecodecs.png_decode(data), pixels)
    assert (image.info["Description"], round(image.info["dpi"][0])) == ("Synthetic", 50_800)
