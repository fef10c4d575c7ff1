"""The functions for images in memory."""

import os
import pkgutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import openslide
import pytest
from PIL import Image

import gas_monai
from gas_monai.data.bags import read_bag
from gas_monai.slides.phantom import draw_phantom
from tests.samples import PLANTED_ENCODER, read_all, read_json, save_image, tissue_field


@pytest.mark.parametrize(("size", "mpp"), [((1, 1), 0.5), ((333, 77), 1.0), ((1300, 700), 0.3)])
def test_convert_image_equals_the_command(gas, size, mpp):
    pixels = draw_phantom(1300, 700).pixels if size[0] > 512 else tissue_field()[: size[1], : size[0]]
    gas("convert", save_image("a.png", pixels), "--mpp", mpp, "-o", "b.png")
    before = pixels.copy()
    assert np.array_equal(gas_monai.convert_image(pixels, mpp=mpp), read_all("b.png"))
    assert np.array_equal(pixels, before)


def test_every_form_of_an_image_gives_the_same_result(converter, scorer):
    pixels = tissue_field(128)
    opened = Image.open(save_image("a.png", pixels))
    forms = [opened, opened.convert("RGBA"), pixels / 255, pixels.astype(np.int64), pixels[::-1].copy()[::-1]]
    expected = scorer.score([pixels])
    for image in [*forms, openslide.ImageSlide(opened)]:
        with gas_monai.open_slide(image, 0.5) as slide:
            assert np.array_equal(slide.read(slide.bounds()), pixels)
    assert all(np.array_equal(scorer.score([image]), expected) for image in forms) and expected["quality"] > 0
    assert np.array_equal(opened, pixels)  # it is still open


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (tissue_field(64).astype(float), "must run from 0 to 1"),
        (tissue_field(64) / 127.5 - 1, "must run from 0 to 1"),
        (np.full((9, 9, 3), np.nan), "must run from 0 to 1"),
        (tissue_field(64).astype(np.uint16) * 257, "must run from 0 to 255"),
        (np.moveaxis(tissue_field(64), 2, 0), "channels last"),
        (tissue_field(64)[..., 0], "must be RGB"),
        (np.empty((0, 9, 3), np.uint8), "must be RGB"),
        (Image.new("L", (9, 9)), "greyscale"),
        (None, "must be RGB"),
    ],
)
def test_what_is_not_such_an_image_is_refused(scorer, image, message):
    for call in (lambda: gas_monai.convert_image(image, mpp=0.5), lambda: scorer.score([image])):
        with pytest.raises(gas_monai.GasError, match=message):
            call()


def test_a_scale_is_never_guessed_nor_a_generated_image_converted_again():
    with pytest.raises(gas_monai.GasError, match="with mpp="):
        gas_monai.convert_image(tissue_field(64))
    gas_monai.convert(save_image("a.png", tissue_field(64)), "b.png", mpp=0.5)
    with pytest.raises(gas_monai.GasError, match="generated image already"):
        gas_monai.convert_image(Image.open("b.png"))


def test_an_openslide_handle_gives_the_commands_scores_and_bag(small_slide):
    gas_monai.assess(small_slide, "out")
    gas_monai.features(small_slide, "out", encoder=PLANTED_ENCODER)
    with openslide.OpenSlide(small_slide) as handle:
        assert gas_monai.assess_image(handle) == read_json("out/small.quality.json")["mean"]
        bag, written = gas_monai.image_features(handle, encoder=PLANTED_ENCODER), read_bag(Path("out/small.h5"))
        assert np.array_equal(bag.features, written.features) and np.array_equal(bag.coords, written.coords)
        assert handle.read_region((0, 0), 0, (4, 4)).size == (4, 4)


def test_scores_have_names_and_a_large_or_finer_image_is_scored_at_the_right_scale(scorer):
    tile = tissue_field()
    scores = scorer.score([tile, np.tile(tile, (1, 2, 1))])
    assert list(scores[0].as_dict()) == scorer.columns and "focus=" in repr(scores)
    assert scores["focus"].tolist() == scores[:, scorer.columns.index("focus")].tolist()
    assert type(scores.mean(0)) is type(scores[:, 1:]) is type(scores * 2) is np.ndarray
    assert np.allclose(scores[0], scores[1], atol=0.02)
    assert np.allclose(scorer.score(tile.repeat(2, 0).repeat(2, 1), mpp=0.25)[0], scores[0], atol=0.02)


def test_the_package_lists_its_interface_and_no_module_hides_a_name():
    assert {"convert_image", "case", "open_slide"} <= set(gas_monai.__all__) <= set(dir(gas_monai))
    assert not {module.name for module in pkgutil.iter_modules(gas_monai.__path__)} & set(gas_monai.__all__)


def test_a_call_hides_no_other_threads_output(slide, capfd):
    written, done = [], threading.Event()

    def write():
        while not done.wait(0.0002):
            written.append(os.write(1, b"\x01"))

    thread = threading.Thread(target=write)
    thread.start()
    for _ in range(30):
        gas_monai.open_slide(slide).close()
    done.set()
    thread.join()
    assert capfd.readouterr().out.count("\x01") == len(written) > 0


def test_a_call_changes_no_malloc_setting_nor_hook_of_the_process(small_slide):
    program = (
        "import sys, gas_monai; found = []\n"
        "sys.addaudithook(lambda event, args: event == 'ctypes.dlsym' and found.append(args[1]))\n"
        "gas_monai.convert(sys.argv[1], 'out'); print('mallopt' in found, sys.excepthook is sys.__excepthook__)\n"
        "gas_monai.process.take_over(); print('mallopt' in found)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, small_slide]).split() == [b"False", b"True", b"True"]
