"""Inputs that several test modules build."""

import csv
import functools
import importlib.util
import json
import operator
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from gas_monai.bundle import bundle_folder
from gas_monai.geometry import Region
from gas_monai.slides.phantom import draw_phantom, save_slide
from gas_monai.slides.reader import open_slide, slide_from_pixels

needs_cucim = pytest.mark.skipif(not importlib.util.find_spec("cucim"), reason="no cuCIM")
PLANTED_ENCODER = "resnet18.a1_in1k"
# Files that release 0.1.0 wrote.
RELEASED = Path(__file__).parent / "released"
RELEASED_GENERATOR = bundle_folder("gas_generation") / "models/0.1.0"
GAS = [sys.executable, "-m", "gas_monai"]
# A few steps on top of the shipped weights, which need no text encoder.
QUICK_GAN = {
    "weights": str(bundle_folder("gas_generation")),
    "epochs": 1,
    "steps_per_epoch": 3,
    "validation_encoder": PLANTED_ENCODER,
}


def bundle_command(bundle, configs, run_id="training", launcher=(sys.executable,), **overrides):
    files = [str(bundle_folder(bundle) / "configs" / config) for config in configs]
    options = [part for key, value in overrides.items() for part in (f"--{key}", str(value))]
    return [*launcher, "-m", "monai.bundle", "run", run_id, "--config_file", str(files), *options]


def read_json(path):
    return json.loads(Path(path).read_bytes())


def edit(workspace, bundle, config, changes):
    """Changes a workspace's file in place. `a#b` sets a nested value, and `+a#b` adds to a list."""
    path = Path(workspace, bundle, "configs", config)
    content = read_json(path)
    for place, value in changes.items():
        *parents, key = place.lstrip("+").split("#")
        parent = functools.reduce(operator.getitem, parents, content)
        parent[key] = parent[key] + value if place.startswith("+") else value
    path.write_text(json.dumps(content))


def paint_green(workspace):
    """An edit that no interface can miss: the generator's output is pure green."""
    green = {"_target_": "Lambdad", "keys": "pred", "func": "$lambda pixels: pixels * 0 + np.uint8([0, 255, 0])"}
    edit(workspace, "gas_generation", "inference.json", {"+postprocessing#transforms": [green]})


def write_roi(path, corners):
    geometry = {"type": "Polygon", "coordinates": [[*corners, corners[0]]]}
    feature = {"type": "Feature", "geometry": geometry, "properties": {"objectType": "annotation"}}
    Path(path).write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    return Path(path)


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def read_all(path, mpp=None):
    with open_slide(path, mpp) as slide:
        return slide.read(slide.bounds())


def convert_pixels(converter, pixels):
    conversion = converter.open(slide_from_pixels(pixels))
    return conversion.read(conversion.bounds)


def largest_difference(a, b):
    assert a.shape == b.shape
    return int(np.abs(a.astype(int) - b).max())


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return Path(path)


def write_tiff(path, pixels, mpp=0.5, downsamples=(1,), description=None, compression="zlib"):
    """A tiled pyramid whose coarser levels lose their remainder, as scanners' do."""
    with tifffile.TiffWriter(path) as tiff:
        for factor in downsamples:
            height, width = (side // factor for side in pixels.shape[:2])
            level = cv2.resize(
                pixels[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA
            )
            scale = {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            tiff.write(
                level,
                tile=(256, 256),
                compression=compression,
                subfiletype=int(factor > 1),
                description=description,
                metadata=None,
                **scale,
            )
    return Path(path)


def tissue_field(side=512, seed=0):
    """Sharp drawn tissue that fills the square."""
    pixels = draw_phantom(2 * side, 3 * side, seed).pixels
    return np.ascontiguousarray(pixels[side // 2 : side // 2 + side, side * 4 // 10 :][:, :side])


def unpaired_folders(folder, count=3):
    for index in range(count):
        field = tissue_field(256, index)
        save_image(folder / f"trainA/{index}.png", field)
        save_image(folder / f"trainB/{index}.png", cv2.add(field[::-1].copy(), (22, 0, -8, 0)))
    return folder


def graded_folders(folder, count=4):
    for index in range(count):
        field = tissue_field(256, index)
        save_image(folder / f"good/sharp{index}.png", field)
        save_image(folder / f"poor/blurred{index}.png", cv2.GaussianBlur(field, (0, 0), 5))
    return folder


def planted_cohort(folder, patients=16):
    """Writes a frozen and an FFPE slide for each patient; every other one has a lesion. Returns where they lie."""
    rng, fields = np.random.default_rng(0), [tissue_field(512, seed) for seed in range(6)]
    rows, lesions = [], {}
    for patient in range(patients):
        for domain in ("frozen", "ffpe"):
            name, bounds = f"{domain}-{patient}", Region(0, 0, 1536, 1024)
            pixels, tiles = np.empty((bounds.height, bounds.width, 3), np.uint8), list(bounds.split(512))
            for tile in tiles:
                pixels[tile.within(bounds)] = np.rot90(fields[rng.integers(len(fields))], rng.integers(4))
            if patient % 2:
                lesion = lesions[name] = tiles[rng.integers(len(tiles))]
                for x, y in rng.integers(30, 482, (110, 2)).tolist():
                    cv2.circle(pixels, (lesion.x + x, lesion.y + y), int(rng.integers(13, 22)), (58, 30, 100), -1)
            save_slide(folder / f"{name}.tiff", cv2.add(pixels, (14, 0, -5, 0)) if domain == "ffpe" else pixels)
            rows.append(
                {
                    "path": f"{name}.tiff",
                    "case_id": f"P{patient}",
                    "domain": domain,
                    "label": ["negative", "positive"][patient % 2],
                }
            )
    write_rows(folder / "slides.csv", rows)
    return lesions
