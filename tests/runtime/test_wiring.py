"""Every component of every shipped config takes effect: with any one of them broken, the run fails."""

import copy
import functools
import inspect
import itertools
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
from monai.bundle import ComponentLocator, ConfigComponent
from torch import nn

from gas_monai.bundle import ASSESSMENT, BUNDLES, GENERATION, SUPPORT, Bundle, bundle_folder
from gas_monai.slides.phantom import draw_phantom, save_slide
from tests.samples import PLANTED_ENCODER, read_json, save_image, tissue_field, write_roi, write_rows

STEPS = ("preprocessing", "inferer", "network_def", "postprocessing")
CONFIGS = [(name, file.name) for name in BUNDLES for file in sorted(bundle_folder(name).glob("configs/*.json"))]


def components(value, place=""):
    if isinstance(value, dict | list):
        if isinstance(value, dict) and "_target_" in value:
            yield place
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from components(item, f"{place}::{key}".lstrip(":").replace("#", "::"))


def to_break(name, config):
    """An evaluation must also pass through the four steps of the config that it overlays."""
    own = list(components(read_json(bundle_folder(name) / "configs" / config)))
    return list(dict.fromkeys([*own, *STEPS])) if config == "evaluate.json" else own


class Broken(BaseException):
    """No handler of ordinary errors can swallow it."""


def broken(part):
    """What can be called still passes for itself until it is; anything else fails as soon as it is touched."""

    def fail(*_, **__):
        raise Broken

    if callable(part):
        ours = [kind for kind in type(part).__mro__ if kind.__module__.startswith("gas_monai")]
        names = [name for kind in ours for name, item in vars(kind).items() if inspect.isfunction(item)]
        names = ["__call__", *(name for name in names if name[0] != "_" and name not in dir(nn.Module))]
    else:
        names = ["__getattribute__"]
    spared = {"__getattribute__": lambda self, key: object.__getattribute__(self, key) if key[0] == "_" else fail()}
    members = {name: spared.get(name, fail) for name in names}
    members |= {name: fail for name in ("__iter__", "__getitem__") if hasattr(type(part), name) and not callable(part)}
    object.__setattr__(part, "__class__", type(type(part).__name__, (type(part),), members))
    return part


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """What makes a run take a moment: small inputs, one MLflow store, and models that are read from disk once."""
    folder = tmp_path_factory.mktemp("wiring")
    rows = [{"path": folder / f"{n}.tiff", "domain": ["frozen", "ffpe"][n % 2]} for n in range(4)]
    for number, row in enumerate(rows):
        save_slide(row["path"], np.rot90(tissue_field(256), number).copy())
    write_rows(folder / "slides.csv", rows)
    write_roi(folder / "roi.geojson", [(0, 0), (200, 0), (200, 200), (0, 200)])
    drawn = draw_phantom(300, 200)
    numbered = cv2.connectedComponents(drawn.nuclei.astype(np.uint8))[1].astype(np.uint16)
    mask = {"nuclei_mask": save_image(folder / "mask.png", numbered), "domain": "frozen"}
    tiles = [{"path": save_image(folder / f"{n}.png", drawn.pixels), "label": "ab"[n % 2]} | mask for n in range(10)]
    write_rows(folder / "tiles.csv", tiles)
    models, create, tables = {}, timm.create_model, functools.cache(ComponentLocator()._find_classes_or_functions)

    def create_once(**arguments):
        if str(arguments) not in models:
            models[str(arguments)] = create(**arguments)
        return copy.deepcopy(models[str(arguments)])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", create_once)
        patch.setattr(ComponentLocator, "_find_classes_or_functions", lambda _, names: tables(tuple(names)))
        yield folder


@pytest.fixture
def settings(shared, quick, planted, classifier, monkeypatch):
    """For each config, settings under which all of its components have work to do."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shared}/mlflow.db")
    slide = {"dataset_dir": shared / "0.tiff", "roi": shared / "roi.geojson"}
    faults = {"dataset_dir": shared / "slides.csv", "simulated_faults": 6}
    slides = {"dataset_dir": shared / "slides.csv"}
    probe = {"labelled_dir": shared / "tiles.csv", "label_encoder": PLANTED_ENCODER}
    return {
        (GENERATION, "inference.json"): slide,
        (GENERATION, "evaluate.json"): slides | probe | {"encoder": PLANTED_ENCODER},
        (GENERATION, "train.json"): quick[GENERATION] | slides | {"steps_per_epoch": 1},
        (GENERATION, "train_detector.json"): {"dataset_dir": shared / "tiles.csv", "epochs": 1, "crops_per_epoch": 8},
        (ASSESSMENT, "inference.json"): slide,
        (ASSESSMENT, "evaluate.json"): faults,
        (ASSESSMENT, "train.json"): quick[ASSESSMENT] | faults | {"augment": True, "simulator#fault_chance": 0.5},
        (SUPPORT, "features.json"): slide | {"encoder": PLANTED_ENCODER, "convert": True, "skip_poor": True},
        (SUPPORT, "inference.json"): slide | {"weights": classifier},
        (SUPPORT, "evaluate.json"): {"dataset_dir": planted[0] / "bags", "weights": classifier, "domain": "generated"},
        (SUPPORT, "train.json"): quick[SUPPORT],
    }


@pytest.mark.parametrize(("name", "config"), [pair for pair in CONFIGS if to_break(*pair)])
def test_a_run_fails_with_any_one_component_broken(name, config, settings, monkeypatch):
    configs, folders = ["inference.json"] * (config == "evaluate.json") + [config], itertools.count()
    instantiate = ConfigComponent.instantiate

    def is_noticed(place):
        chosen = {key: value for key, value in settings[name, config].items() if "label" not in key or "probe" in place}
        bundle = Bundle(name, configs, output_dir=Path(str(next(folders))), **chosen)

        def sabotage(component, **arguments):
            part = instantiate(component, **arguments)
            is_chosen = component.id == place and component.locator is bundle._parser.locator  # not a sibling's
            return broken(part) if is_chosen and part is not None else part

        monkeypatch.setattr(ConfigComponent, "instantiate", sabotage)
        try:
            bundle.run()
        except Broken:
            return True
        return False

    assert not is_noticed("nothing")
    assert [place for place in to_break(name, config) if not is_noticed(place)] == []
