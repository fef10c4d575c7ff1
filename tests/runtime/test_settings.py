"""Nothing that a bundle is told is silently ignored."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from monai import bundle as monai_bundle

from gas_monai import api
from gas_monai.bundle import ASSESSMENT, BUNDLES, GENERATION, SUPPORT, Bundle, build_quickly, bundle_folder
from gas_monai.errors import GasError
from gas_monai.networks.generator import Generator
from gas_monai.runtime.weights import Weights, save_weights
from tests.samples import bundle_command, edit, read_json

OVERLAYS = [
    (name, file.name)
    for name in BUNDLES
    for file in sorted(bundle_folder(name).glob("configs/*.json"))
    if file.stem not in ("metadata", "multi_gpu_train") and "imports" not in read_json(file)
]


@pytest.mark.parametrize(("name", "overlay"), OVERLAYS)
def test_a_shipped_overlay_is_accepted_and_the_same_with_a_misspelling_is_not(name, overlay, work):
    base = "inference.json" if overlay == "evaluate.json" else "train.json"
    assert Bundle(name, [base, overlay], work).config != Bundle(name, [base], work).config
    edit(work, name, overlay, {"epohcs": 3})
    with pytest.raises(GasError, match="uses the setting 'epohcs'"):
        Bundle(name, [base, overlay], work)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (SUPPORT, {"epohcs": 1}, "'epohcs'. Did you mean 'epochs'"),
        (GENERATION, {"loss_weights#adversarail": 1}, "Did you mean 'loss_weights#adversarial'"),
        (SUPPORT, {"shape#dropuot": 0}, "Did you mean 'shape#dropout'"),
        (SUPPORT, {"train#max_epochs": 1}, "'train#max_epochs'"),
        (SUPPORT, {"optimiser#lr": 1}, "names a part that"),
        (SUPPORT, {"epochs#0": 1}, "names a part that"),
        (SUPPORT, {"optimizer#weight_dacay": 0}, "weight_dacay"),
        (SUPPORT, {"optimizer#_target_": "NoSuch"}, "does not exist.*NoSuch"),
    ],
)
def test_a_misspelt_override_is_refused(name, settings, message):
    with pytest.raises(GasError, match=message):
        Bundle(name, ["train.json"], **settings)["optimizer"]


def test_false_and_null_mean_on_monais_command_line_what_they_do_in_json():
    bundle = Bundle(SUPPORT, ["train.json"], multi_branch="false", test_fold="null", output_dir="null")
    assert (bundle["multi_branch"], bundle["test_fold"], bundle["output_dir"]) == (False, None, "null")


def test_a_setting_of_another_config_or_another_part_is_refused(small_slide):
    with pytest.raises(GasError, match="'backbone'"):
        Bundle(ASSESSMENT, ["inference.json", "paper.json"])
    with pytest.raises(GasError, match="'quick'"):
        Bundle(ASSESSMENT, ["inference.json", "evaluate.json"], quick=True)
    with pytest.raises(GasError, match="converter does not use the setting 'mpp'"):
        api.load_converter(mpp=0.25)


def test_a_misspelling_in_the_workspace_itself_is_refused(gas, work, small_slide):
    edit(work, GENERATION, "inference.json", {"losless": True})
    for command in (["convert", small_slide, "-o", "out"], ["tile", small_slide, "-o", "out"], ["check", "m.csv"]):
        gas(*command, "--bundles", work, fails="'losless'. Did you mean 'lossless'?")


def test_monais_command_gives_one_line_for_what_fails_while_it_runs():
    result = subprocess.run(bundle_command(SUPPORT, ["train.json"]), capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: The setting dataset_dir has no default")


def test_the_papers_network_is_never_swapped_for_that_of_the_weights(quick):
    with pytest.raises(GasError, match=r"another network.*light True, not False"):
        Bundle(GENERATION, ["train.json", "paper.json"], **quick[GENERATION])["network"]
    with pytest.raises(GasError, match="blocks 3, not 2"):
        Bundle(GENERATION, ["train.json"], **quick[GENERATION], **{"shape#blocks": 2})["network"]
    assert api.load_scorer(**{"network_def#gamma": 0.5}).runner.network.config["gamma"] == 0.5


def test_fine_tuning_takes_the_shape_of_the_weights_and_says_so(quick, caplog):
    network = Generator(widths=[8, 16], blocks=1, embedding_width=64)
    save_weights(network, Path("small"), GENERATION)
    assert (
        Bundle(GENERATION, ["train.json"], **quick[GENERATION] | {"weights": "small"})["network"].config
        == network.config
    )
    assert "takes its widths from the weights" in caplog.text


@pytest.mark.parametrize("name", [GENERATION, ASSESSMENT])
def test_monai_loads_a_copied_bundle_with_no_further_arguments(name, work):
    if name == GENERATION:
        save_weights(Generator(widths=[8, 16], blocks=1), work / name / "models", name)
    loaded, stored = monai_bundle.load(name, bundle_dir=work).state_dict(), Weights(work / name, name).state
    assert loaded.keys() == stored.keys() and all(torch.equal(loaded[key].cpu(), stored[key]) for key in stored)


@pytest.mark.parametrize(("name", "config"), [*((n, "inference.json") for n in BUNDLES), (SUPPORT, "features.json")])
def test_a_shipped_pipeline_has_no_edits(name, config):
    """Where this fails, put the hash that it shows into the config's `shipped`, if results are as they were."""
    assert Bundle(name, [config], device="cpu", roi="a.geojson")["edits"] == ""


def test_a_comment_or_a_layout_is_no_edit_and_a_setting_behind_a_reference_is_one(work):
    def edits(changes):
        edit(work, ASSESSMENT, "inference.json", changes)
        return Bundle(ASSESSMENT, bundles=work)["edits"]

    assert edits({"tiler#_desc_": "Ours", "quick": True}) == ""
    first = edits({"threshold": 9, "tissue_finder#saturation": "@threshold"})
    assert first and edits({"threshold": 10}) not in ("", first)


@pytest.mark.parametrize("changes", [{}, {"tile_filter#background_mean": 9}, {"tiler#tile_px": "$2 ** 8"}])
def test_the_quick_way_to_a_tiler_builds_what_monai_does(work, changes):
    edit(work, GENERATION, "inference.json", changes)
    assert build_quickly(GENERATION, "tiler", work)[0] == Bundle(GENERATION, bundles=work)["tiler"]


def test_tiling_imports_neither_monai_nor_torch(work, small_slide):
    program = "import sys; from gas_monai.cli.main import main; print(main(), {'monai', 'torch'} & set(sys.modules))"
    said = subprocess.check_output([sys.executable, "-c", program, "tile", small_slide, "-o", "out", "--bundles", work])
    assert said.splitlines()[-1] == b"0 set()"


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "not valid JSON"), (json.dumps({"a": {"_target_": "gas_monai.engines.x"}}), "0.1.0. Run `gas init` anew")],
)
def test_a_damaged_or_outdated_config_is_named(gas, work, small_slide, content, message):
    (work / ASSESSMENT / "configs/inference.json").write_text(content)
    gas("assess", small_slide, "-o", "out", "--bundles", work, fails=message)
