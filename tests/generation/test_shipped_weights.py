"""What the shipped generator must do for a reader, and that the released one gives the pixels that it did."""

import cv2
import numpy as np
import pytest

from benchmarks.faithfulness import detection_auroc
from benchmarks.starter_data import write_manifest
from gas_monai import api
from gas_monai.bundle import GENERATION, bundle_folder
from gas_monai.generation.fields import FieldSampler
from gas_monai.generation.start import load_detector
from gas_monai.networks.stain import GOOD_STAIN, mean_stain
from gas_monai.stats.change import MOST_FADING, structure_change
from gas_monai.stats.faithfulness import detail_kept, measure_faithfulness, summarise_faithfulness
from gas_monai.stats.nuclei import detection_f1
from gas_monai.tables.manifest import read_manifest
from tests.samples import RELEASED, RELEASED_GENERATOR, convert_pixels, largest_difference, read_all, tissue_field


@pytest.fixture(scope="module")
def tested(data, tmp_path_factory):
    """The test patients' entries, by domain."""
    entries = read_manifest(write_manifest(data, tmp_path_factory.mktemp("starter") / "starter.csv"))
    return {d: [e for e in entries if (e.domain, e.split) == (d, "test")] for d in ("frozen", "ffpe")}


def pairs(entries, converter):
    sampler = FieldSampler(converter.tiler, max_fields=30)
    fields = list(sampler(entries))
    return list(zip(fields, sampler.convert(fields, converter), strict=True))


def test_nuclei_of_the_test_patients_stand_out_more_in_one_stain_and_stay_as_they_were(tested, converter):
    frozen, judge = pairs(tested["frozen"], converter), load_detector(bundle_folder(GENERATION) / "models/judge")
    measures = [measure_faithfulness(field.pixels, image, field.nuclei) for field, image in frozen]
    summary = {k: e.value for k, e in summarise_faithfulness(measures, [f.entry.case_id for f, _ in frozen]).items()}
    assert summary["contrast_median"] >= 1.1 and summary["contrast_worst"] >= 1 and summary["chromatin_kept"] >= 0.8
    assert summary["checkerboard"] <= 0.7 and summary["flagged"] == 0
    assert max(image.get("glass_change", 0) for image in measures) < 1
    drawn = [(field, image) for field, image in frozen if field.nuclei is not None]
    f1 = [[detection_f1(judge.probabilities(x)[1], f.nuclei) for x in (f.pixels, image)] for f, image in drawn]
    assert np.diff(f1).mean() >= -0.01
    tissue = [mean_stain(image, field.nuclei > 0, np.array(GOOD_STAIN))[0] for field, image in drawn]
    assert np.abs(np.subtract(tissue, GOOD_STAIN[0])).max() < 25


def test_real_ffpe_keeps_its_detail(tested, converter):
    assert np.mean([detail_kept(field.pixels, image) for field, image in pairs(tested["ffpe"], converter)]) >= 0.95


def test_the_released_weights_fade_a_lymph_node_enough_to_be_flagged_and_the_shipped_ones_do_not(data, converter):
    images = [read_all(file, 0.5) for file in sorted(data.glob("ffpe/atlas/insidious-lymph-node-*.jpg"))]
    released, shipped = (
        [structure_change(image, convert_pixels(generator, image)) for image in images]
        for generator in (api.load_converter(RELEASED_GENERATOR), converter)
    )
    assert sum(change.flagged and change.faded > MOST_FADING for change in released) >= len(images) / 4
    assert not any(change.flagged for change in shipped)


def test_the_change_score_tells_edited_nuclei_from_changes_of_stain(data):
    entries = [e for e in read_manifest(data / "tiles/tiles.csv") if (e.domain, e.split) == ("frozen", "test")]
    assert min(detection_auroc(entries)[edit]["auroc"] for edit in ("erased", "pasted")) >= 0.95


@pytest.mark.parametrize("glass", [(222, 217, 215), (208, 208, 210), (243, 243, 243)])
def test_a_lumen_too_small_to_set_the_white_balance_keeps_its_pixels(converter, glass):
    pixels = cv2.circle(tissue_field(), (250, 250), 28, glass, -1)
    inside = cv2.circle(np.zeros((512, 512), np.uint8), (250, 250), 22, 1, -1) > 0
    assert largest_difference(convert_pixels(converter, pixels)[inside], pixels[inside]) <= 1


def test_released_weights_give_the_pixels_that_they_gave():
    stored = np.load(RELEASED / "drawn-field.npz")
    released = api.load_converter(RELEASED_GENERATOR, precision="float32")
    assert largest_difference(convert_pixels(released, stored["frozen"]), stored["generated"]) <= 1
