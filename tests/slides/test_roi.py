import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline

import gas_monai
from gas_monai.data.bags import read_bag
from gas_monai.geometry import Region
from gas_monai.slides import roi as roi_module
from gas_monai.slides.phantom import save_slide
from gas_monai.slides.roi import Roi, read_roi
from tests.samples import PLANTED_ENCODER, largest_difference, read_all, read_json, read_rows, tissue_field, write_roi

rings = st.builds(
    lambda seed, count: np.random.default_rng(seed).uniform(-30, 90, (count, 2)), st.integers(0, 999), st.integers(3, 9)
)
regions = st.builds(Region, st.integers(-20, 60), st.integers(-20, 60), st.integers(1, 40), st.integers(1, 40))
steps = st.tuples(st.sampled_from([0.5, 1, 1.979]), st.sampled_from([0.5, 1, 2.3]))


def square(x, y, side):
    return [(x, y), (x + side, y), (x + side, y + side), (x, y + side)]


@given(st.lists(rings, min_size=1, max_size=3), regions, steps)
def test_a_pixel_is_inside_when_its_centre_is_in_any_polygon(polygons, region, step):
    y, x = np.mgrid[region.y : region.bottom, region.x : region.right]
    centres = (np.column_stack([x.ravel(), y.ravel()]) + 0.5) * step
    expected = np.any([Outline(ring).contains_points(centres) for ring in polygons], 0)
    assert np.array_equal(Roi([[ring] for ring in polygons]).mask(region, step).ravel(), expected)


@given(rings, regions, steps)
def test_a_pixel_does_not_depend_on_the_region_asked_for(ring, region, step):
    roi, whole = Roi([[np.round(ring * 2) / 2]]), Region(-20, -20, 120, 120)  # corners on centres and edges
    assert np.array_equal(roi.mask(region, step), roi.mask(whole, step)[region.within(whole)])


def test_qupaths_forms_holes_and_overlaps(caplog, monkeypatch):
    monkeypatch.setattr(roi_module, "_CROSSINGS_AT_ONCE", 7)
    shape = {"type": "MultiPolygon", "coordinates": [[square(0, 0, 10), square(2, 2, 4)], [square(8, 0, 10)]]}
    feature, point = ({"type": "Feature", "geometry": g} for g in (shape, {"type": "Point", "coordinates": [1, 1]}))
    for content in (shape, feature, [feature], {"type": "FeatureCollection", "features": [feature, point]}):
        Path("a.geojson").write_text(json.dumps(content))
        assert read_roi("a.geojson").mask(Region(-5, -5, 30, 30)).sum() == 18 * 10 - 16
    assert "1 of its shapes have no area" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is not GeoJSON"),
        ("[1]", "is not GeoJSON"),
        ('{"type": "Polygon", "coordinates": [[[0, 0], [NaN, 1], [1, 1]]]}', "finite"),
        ('{"type": "LineString", "coordinates": [[0, 0], [9, 9]]}', "holds no polygon"),
        (json.dumps({"type": "Polygon", "coordinates": [square(90_000, 0, 500)]}), "no tissue inside the region"),
    ],
)
def test_a_useless_file_is_refused(gas, small_slide, content, message):
    Path("a.geojson").write_text(content)
    gas("tile", small_slide, "-o", "out", "--roi", "a.geojson", fails=message)
    assert not list(Path().glob("out/*"))


def test_conversion_equals_the_whole_slides_inside_and_the_scan_outside(gas, phantom):
    path = phantom.save(Path("a.tiff"), 0.25)
    triangle = [(300, 300), (1900, 500), (700, 1300)]
    gas("convert", path, "-o", "out.tiff", "--lossless")
    whole, everywhere = read_all("out.tiff"), read_json("out.tiff.json")["tiles_converted"]
    gas("convert", path, "-o", "out.tiff", "--lossless", "--roi", write_roi("a.geojson", triangle))
    part, inside = read_all("out.tiff"), read_roi("a.geojson").mask(Region(0, 0, *whole.shape[1::-1]), (2, 2))
    assert (
        np.array_equal(part[~inside], read_all(path)[~inside]) and largest_difference(part[inside], whole[inside]) <= 1
    )
    assert read_json("out.tiff.json")["tiles_converted"] < everywhere
    assert np.array_equal(gas_monai.convert_image(path, roi="a.geojson"), part)


def test_every_slide_command_works_on_the_tiles_inside(gas, classifier):
    save_slide(Path("a.tiff"), np.tile(tissue_field(), (2, 3, 1)))
    options = ["a.tiff", "--roi", write_roi("a.geojson", square(512, 512, 512)), "-o"]
    gas("tile", *options, "tiles")
    gas("assess", *options, "out")
    gas("features", *options, "bags", "--encoder", PLANTED_ENCODER)
    gas("classify", *options, "out", "--weights", classifier)
    gas("case", *options, "case", "--classifier", classifier)
    assert read_bag(Path("bags/a.h5")).coords.tolist() == [[512, 512]] and read_bag(Path("bags/a.h5")).origin["roi"]
    assert [(row["x"], row["y"]) for row in read_rows("out/scores.csv")] == [("512", "512")]
    case = read_json("case/a.case.json")
    counts = [read_json("tiles/a.tiles.json")["tiles"]["kept"], read_json("out/a.prediction.json")["tiles"]]
    counts += [
        case["conversion"]["tiles_converted"],
        case["quality"]["frozen"]["tiles_scored"],
        case["prediction"]["tiles"],
    ]
    assert counts == [1] * 5
    gas("classify", "bags/a.h5", *options[1:], "bag", "--weights", classifier, fails="--roi limits slides")
