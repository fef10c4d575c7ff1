import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import onnxruntime
import pytest
import torch
from monai import bundle as monai_bundle

from gas_monai.bundle import ASSESSMENT, BUNDLES, GENERATION, SUPPORT, Bundle, bundle_folder
from gas_monai.networks.encoders import to_pixels, to_tensor
from gas_monai.networks.generator import Generator
from gas_monai.runtime.weights import Weights, save_weights
from tests.samples import largest_difference, read_json, tissue_field

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)
SHAPES = {GENERATION: [1, 3, 64, 64], ASSESSMENT: [1, 3, 224, 224], SUPPORT: [1, 512, 7]}

# The keys that MONAI's bundle specification makes mandatory. Its own schema is a download.
TENSOR = {
    "type": "object",
    "required": [
        "type",
        "format",
        "num_channels",
        "spatial_shape",
        "dtype",
        "value_range",
        "is_patch_data",
        "channel_def",
    ],
}
METADATA = {
    "required": [
        "schema",
        "version",
        "monai_version",
        "pytorch_version",
        "numpy_version",
        "required_packages_version",
        "task",
        "description",
        "authors",
        "copyright",
        "network_data_format",
    ],
    "properties": {
        "network_data_format": {
            "required": ["inputs", "outputs"],
            "additionalProperties": {"additionalProperties": TENSOR},
        }
    },
}


@pytest.fixture
def workspace(gas, classifier):
    gas("init", "work")
    for name in ("model.pt", "model.json"):
        shutil.copy(classifier / "fold-0" / name, f"work/{SUPPORT}/models")
    return Path("work").absolute()


def config_arguments(folder):
    return {
        "config_file": str(folder / "configs/inference.json"),
        "meta_file": str(folder / "configs/metadata.json"),
        "bundle_root": str(folder),
    }


@pytest.mark.parametrize("name", BUNDLES)
def test_monais_check_of_properties_builds_the_real_objects_even_without_data(name):
    config = str(bundle_folder(name) / "configs/inference.json")
    workflow = monai_bundle.ConfigWorkflow(
        config, workflow_type="infer", logging_file=False, **{"evaluator#_target_": "NoSuch"}
    )
    workflow.initialize()
    with pytest.raises(ModuleNotFoundError, match="NoSuch"):
        workflow.check_properties()


@pytest.mark.parametrize("name", BUNDLES)
def test_configs_have_monais_properties_and_one_network(name, quick, small_slide, classifier):
    configs = bundle_folder(name) / "configs"
    inference = {"dataset_dir": small_slide} | ({"weights": classifier} if name == SUPPORT else {})
    for kind, settings in (("train", {}), ("train", quick[name]), ("infer", {}), ("infer", inference)):
        file = "train.json" if kind == "train" else "inference.json"
        workflow = monai_bundle.ConfigWorkflow(str(configs / file), workflow_type=kind, logging_file=False, **settings)
        workflow.initialize()
        assert workflow.check_properties() == []
    assert read_json(configs / "train.json")["network_def"] == read_json(configs / "inference.json")["network_def"]
    jsonschema.validate(read_json(configs / "metadata.json"), METADATA)
    assert "research use" in (bundle_folder(name) / "docs/README.md").read_text().lower()
    assert sum(file.stat().st_size for file in bundle_folder(name).glob("models/*")) <= 5 * 10**6


@pytest.mark.parametrize("name", BUNDLES)
def test_monai_verifies_the_networks_input_and_output(name):
    monai_bundle.verify_net_in_out("network_def", device="cpu", **config_arguments(bundle_folder(name)))
    assert read_json(bundle_folder(name) / "configs/metadata.json")["network_data_format"]["outputs"].keys() == {"pred"}


@pytest.mark.parametrize("name", BUNDLES)
def test_a_copied_bundle_loads_and_exports_to_the_same_outputs(name, workspace):
    folder, sample = workspace / name, torch.rand(SHAPES[name]) * 2 - 1
    loaded = monai_bundle.load(name, bundle_dir=workspace, workflow_type="inference", device="cpu").eval()
    by_default = monai_bundle.load(name, bundle_dir=workspace, device="cpu").eval()
    assert all(torch.equal(value, loaded.state_dict()[key]) for key, value in Weights(folder, name).state.items())
    with torch.no_grad():
        expected = Bundle(name, weights=folder, device="cpu")["network"](sample)
        assert torch.equal(loaded(sample), expected) and torch.equal(by_default(sample), expected)
    arguments = {
        "net_id": "network_def",
        "ckpt_file": str(folder / "models/model.pt"),
        "input_shape": SHAPES[name],
        **config_arguments(folder),
    }
    monai_bundle.ckpt_export(filepath="model.ts", **arguments)
    assert torch.allclose(torch.jit.load("model.ts")(sample), expected, atol=1e-4)
    monai_bundle.onnx_export(filepath="model.onnx", **arguments)
    session = onnxruntime.InferenceSession("model.onnx")
    assert np.allclose(session.run(None, {session.get_inputs()[0].name: sample.numpy()})[0], expected, atol=1e-3)


def test_an_exported_generator_gives_seam_free_tiles():
    folder = bundle_folder(GENERATION)
    monai_bundle.ckpt_export("network_def", "model.ts", str(folder / "models/model.pt"), **config_arguments(folder))
    exported, image = torch.jit.load("model.ts"), to_tensor(tissue_field())[None]
    halo = exported.halo
    halves = exported(image[..., : 256 + halo])[..., :256], exported(image[..., 256 - halo :])[..., halo:]
    assert largest_difference(to_pixels(torch.cat(halves, 3)), to_pixels(exported(image))) <= 1


def test_init_never_overwrites_and_doctor_names_fixes(gas, workspace):
    gas("init", workspace, fails="already exists")
    lines = gas("doctor").out.splitlines()
    assert any(line.startswith("ok       Generator weights") for line in lines)
    assert all("Fix: " in line for line in lines if line.startswith("missing"))


def test_doctor_prints_only_its_findings_and_leaves_no_file():
    printed = subprocess.check_output(
        [sys.executable, "-m", "gas_monai", "doctor"], stderr=subprocess.STDOUT, text=True
    )
    assert {line.split()[0] for line in printed.splitlines()} <= {"ok", "missing"}
    assert not list(Path().iterdir())


def test_no_classifier_is_shipped_and_a_wrong_kind_of_weights_is_refused(gas, small_slide):
    gas(
        "classify",
        small_slide,
        "-o",
        "out",
        "--weights",
        bundle_folder(SUPPORT) / "models",
        fails="No diagnostic weights",
    )
    gas("convert", small_slide, "-o", "out", "--weights", bundle_folder(ASSESSMENT), fails="weights of gas_assessment")


def test_monai_loads_a_generator_of_another_size_whole(gas):
    gas("init", "work")
    network = Generator(widths=[8, 16], blocks=1, embedding_width=64)
    save_weights(network, Path("work", GENERATION, "models"), GENERATION)
    loaded = monai_bundle.load(GENERATION, bundle_dir="work", workflow_type="inference", device="cpu").state_dict()
    assert loaded.keys() == network.state_dict().keys()
    assert all(torch.equal(value, loaded[key]) for key, value in network.state_dict().items())
