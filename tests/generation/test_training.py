import logging
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from ignite.engine import Events

from gas_monai import api
from gas_monai.bundle import GENERATION, Bundle
from gas_monai.errors import GasError
from gas_monai.generation import start
from gas_monai.generation.domains import TrainingDomains
from gas_monai.generation.yardstick import Yardstick
from gas_monai.networks.encoders import to_tensor
from gas_monai.networks.stain import GOOD_STAIN, mean_stain
from gas_monai.runtime.weights import Weights
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.phantom import draw_phantom
from gas_monai.slides.reader import open_slide, slide_from_pixels
from gas_monai.stats.estimate import Estimate
from gas_monai.stats.faithfulness import nucleus_auroc
from gas_monai.training import run
from tests.samples import (
    QUICK_GAN,
    RELEASED,
    RELEASED_GENERATOR,
    bundle_command,
    largest_difference,
    read_all,
    read_json,
    save_image,
    tissue_field,
    unpaired_folders,
    write_rows,
)


@pytest.fixture
def folders(tmp_path):
    return unpaired_folders(tmp_path / "data")


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("gas_monai"), "propagate", True)
    caplog.set_level(logging.INFO, "gas_monai")
    return caplog


@pytest.fixture
def no_text_encoder(monkeypatch):
    monkeypatch.setattr(start, "embed_text", lambda *_: torch.ones(768) / 768**0.5)


def training(dataset, configs=("train.json",), **settings):
    return Bundle(GENERATION, configs, dataset_dir=dataset, **(QUICK_GAN | settings))


def test_monais_command_fine_tunes_from_another_folder_and_the_result_converts(folders, small_slide, converter):
    subprocess.run(
        bundle_command(GENERATION, ["train.json"], dataset_dir=folders, output_dir="run", **QUICK_GAN), check=True
    )
    assert read_json("run/model.json")["fine_tuned_from"] == converter.weights_sha256
    assert is_synthetic(Path("run/previews/epoch-0001.png"))
    (record,) = api.convert(small_slide, "out.tiff", weights="run")
    assert record["weights_sha256"] == Weights("run", GENERATION).sha256


def test_a_resumed_run_equals_an_unbroken_one(folders):
    training(folders, epochs=2, output_dir="whole").run()
    broken = training(folders, epochs=2, output_dir="broken")
    trainer = broken["train#trainer"]
    trainer.add_event_handler(Events.ITERATION_STARTED(once=5), lambda: 1 / 0)
    with pytest.raises(RuntimeError):
        broken.run()
    with pytest.raises(GasError, match="already holds a run"):
        training(folders, epochs=2, output_dir="broken").run()
    training(folders, epochs=2, output_dir="broken", resume=True).run()
    whole, resumed = (torch.load(f"{name}/checkpoint.pt")["parts"]["averaged"] for name in ("whole", "broken"))
    assert all(torch.allclose(whole[key], resumed[key], atol=1e-6) for key in whole)


def test_the_papers_recipe_trains_resumes_and_converts_without_seams(folders, no_text_encoder):
    """At a narrow width, so that it is quick; `benchmarks.training` runs the full one."""
    settings = {"weights": None, "crop_px": 96, "output_dir": "run", "network_def#widths": [8, 16, 16]}
    training(folders, ("train.json", "paper.json"), **settings).run()
    training(folders, ("train.json", "paper.json"), epochs=2, resume=True, **settings).run()
    assert torch.load("run/checkpoint.pt")["epoch"] == 2
    slide = draw_phantom(1400, 700).save(Path("a.tiff"))
    api.convert(slide, "out.tiff", weights="run", lossless=True)
    conversion = api.load_converter("run").open(open_slide(slide))
    assert not conversion.calibrated.light
    assert largest_difference(read_all("out.tiff"), conversion.pair(conversion.bounds)[1]) <= 1


def test_flip_equivariance_never_mirrors_the_result(folders):
    trainer = training(folders)["train#trainer"]
    pixels = np.full((2, 96, 96, 3), 245, np.uint8)
    pixels[:, :, :32] = read_all(folders / "trainA/0.png", 0.5)[:96, :32]
    torch.manual_seed(0)
    for _ in range(8):
        generated, _ = trainer._translate(to_tensor(pixels), torch.zeros(2, 4, 3), to_tensor(pixels))
        assert generated[..., :32].mean() < generated[..., 64:].mean() - 0.2


def test_crops_come_from_whole_slides_too(slide):
    rows = [{"path": slide, "domain": "frozen"}, {"path": shutil.copy(slide, "ffpe.tiff"), "domain": "FFPE"}]
    batches = list(training(write_rows("m.csv", rows), steps_per_epoch=10)["train#dataset"])
    for domain in ("frozen", "ffpe", "simulated"):
        crops = np.concatenate([batch[domain] for batch in batches])
        assert crops.shape == (40, 96, 96, 3) and (crops[..., 1] < 215).mean() > 0.7


def test_masks_stay_on_their_nuclei_through_cropping_and_turning(small_slide):
    phantom = draw_phantom(700, 600)
    frozen = {"path": save_image("a.png", phantom.pixels), "nuclei_mask": save_image("mask.png", phantom.nuclei)}
    rows = [frozen | {"domain": "frozen"}, {"path": small_slide, "nuclei_mask": "", "domain": "ffpe"}]
    for batch in training(write_rows("m.csv", rows), stain_jitter=0.0)["train#dataset"]:
        assert nucleus_auroc(np.vstack(batch["frozen"]), np.vstack(batch["nuclei"])) > 0.97


def scripted_validation(monkeypatch, *figures):
    """(contrast, texture) of the starting weights, and then of each epoch."""
    summaries = ({"contrast_median": Estimate(a), "texture": Estimate(b)} for a, b in figures)
    monkeypatch.setattr(Yardstick, "summarise", lambda *_: next(summaries))
    monkeypatch.setattr(Yardstick, "floor", lambda *_: Estimate(0.3))


def test_the_most_realistic_of_the_faithful_epochs_is_kept(folders, monkeypatch):
    scripted_validation(monkeypatch, (1.1, 0.9), (1.1, 0.6), (1.0, 0.5), (0.8, 0.35), (1.2, 0.55))
    training(folders, epochs=4, steps_per_epoch=1, output_dir="run").run()
    card = read_json("run/model.json")
    assert (card["epoch"], card["faithful"]) == (2, True)


@pytest.mark.parametrize(("texture", "faithful"), [(0.3, True), (1.2, False)])
def test_starting_weights_that_no_epoch_beats_are_kept_and_that_is_said(folders, monkeypatch, said, texture, faithful):
    """Neither a worse KID nor one under real FFPE's own is a gain, and one over the input's is not faithful."""
    scripted_validation(monkeypatch, (1.1, texture), (1.1, 1.3), (1.1, 0.1 if faithful else 1.25))
    training(folders, epochs=2, steps_per_epoch=1, output_dir="run").run()
    kept, first = Weights("run", GENERATION), Weights(QUICK_GAN["weights"], GENERATION)
    assert all(torch.equal(kept.state[key], first.state[key]) for key in first.state)
    assert (kept.card["epoch"], kept.card["faithful"]) == (0, faithful)
    assert "No epoch beat the starting weights" in said.text


def test_a_short_training_brings_damaged_crops_of_other_images_nearer_their_truth(folders, no_text_encoder):
    weights = {"pixels": 1.0, "detail": 3.0}
    bundle = training(folders, weights=None, steps_per_epoch=60, averaging=0.0, loss_weights=weights)
    other = Path("other")
    for domain in "AB":
        save_image(other / f"train{domain}/0.png", tissue_field(256, seed=9))
    batches = list(training(other, steps_per_epoch=8, seed=1)["train#dataset"])
    damaged, truth, curves = (
        torch.as_tensor(np.concatenate([batch[key] for batch in batches]))
        for key in ("simulated", "ffpe", "simulated_curve")
    )
    network = api.load_converter(bundle.run()).network
    with torch.no_grad():
        restained, generated = network.restained(to_tensor(damaged), curves), network(to_tensor(damaged), curves)
    assert (generated - to_tensor(truth)).abs().mean() < 0.97 * (restained - to_tensor(truth)).abs().mean()


def test_a_long_epoch_reports_its_progress(folders, monkeypatch, said):
    monkeypatch.setattr(run, "_PROGRESS_EVERY_S", 0)
    training(folders).run()
    assert "Step 2/3: loss" in said.text


def test_ffpe_is_drawn_by_patient_and_as_crowded_as_the_frozen_crop():
    crowded, nuclei = np.tile(np.kron(np.eye(2), np.ones((8, 8))), (16, 16)) > 0, (90, 50, 130)
    for name, mask in (("crowded", crowded), ("bare", crowded & False)):
        save_image(f"{name}-mask.png", mask)
    rows = [
        {
            "path": save_image(
                f"{n}.png",
                np.where((crowded & (kind == "crowded"))[..., None], nuclei, (210, 146, 196)).astype(np.uint8),
            ),
            "nuclei_mask": f"{kind}-mask.png",
            "case_id": patient,
            "domain": domain,
        }
        for n, (kind, patient, domain) in enumerate(
            [("crowded", "A", "frozen"), ("crowded", "B", "ffpe"), *[("bare", "C", "ffpe")] * 9]
        )
    ]

    def crowded_share(matched_share):
        crops = training(write_rows("m.csv", rows), matched_share=matched_share, steps_per_epoch=30)["train#dataset"]
        return np.mean([(crop[..., 0] < 140).mean() > 0.2 for batch in crops for crop in batch["ffpe"]])

    assert 0.35 < crowded_share(0.0) < 0.65 and crowded_share(1.0) > 0.97


@pytest.mark.parametrize("stain", [None, "own", [[215, 115, 150], [80, 50, 120]]])
def test_the_output_takes_the_stain_that_is_asked_for(folders, stain):
    bundle = training(folders, stain=stain)
    converter, ffpe = api.load_converter(bundle.run()), read_all(folders / "trainB/0.png", 0.5)

    def tissue_colour(pixels):
        nuclei = converter.network.restain.detector.probabilities(pixels)[0] > 0.5
        return mean_stain(pixels, nuclei, np.array(GOOD_STAIN))[0]

    wanted = tissue_colour(ffpe) if stain == "own" else (stain or GOOD_STAIN)[0]
    conversion = converter.open(slide_from_pixels(tissue_field(256, seed=5)))
    assert tissue_colour(conversion.read(conversion.bounds)) == pytest.approx(wanted, abs=14)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss_weights#pixls": 1}, "pixls'.*Did you mean 'loss_weights#pixels'"),
        ({"discriminator#backbone": False}, "'features' needs `discriminator#backbone`"),
        ({"stain": "pink"}, "The stain 'pink' is not understood"),
        ({"stain": "own", "weights": RELEASED_GENERATOR}, "a generator that restains"),
        ({"crop_px": 100}, "crop_px must be a multiple of 8"),
    ],
)
def test_a_setting_that_could_have_no_effect_is_refused(folders, settings, message):
    with pytest.raises(GasError, match=message):
        training(folders, **settings).run()


def test_released_weights_can_be_fine_tuned(folders):
    folder = training(folders, weights=RELEASED_GENERATOR).run()
    assert read_json(folder / "model.json")["network"] == read_json(RELEASED_GENERATOR / "model.json")["network"]


def test_a_released_checkpoint_resumes(folders):
    shutil.copytree(RELEASED / "generator-run", "run")
    Path("run/run.json").write_text("{}")  # the real one holds the paths of the machine that wrote it
    saved = torch.load("run/checkpoint.pt")
    narrow = {"discriminator#channels": 4}
    bundle = training(folders, weights=None, resume=True, output_dir="run", epochs=2, learning_rate=0.0, **narrow)
    bundle.run()
    resumed = torch.load("run/checkpoint.pt")
    assert (saved["format"], saved["epoch"], resumed["epoch"]) == (1, 1, 2)
    assert torch.equal(*(each["parts"]["network"]["head.weight"] for each in (saved, resumed)))
    assert resumed["parts"]["optimizer"]["state"][0]["step"] == 6


def test_the_detector_learns_from_numbered_nuclei_and_refuses_other_masks():
    rows = []
    for n in range(3):
        phantom = draw_phantom(500, 400, n)
        numbers = cv2.connectedComponents(phantom.nuclei.astype(np.uint8))[1].astype(np.uint16)
        save_image(f"{n}-binary.png", phantom.nuclei)
        rows.append(
            {
                "path": save_image(f"{n}.png", phantom.pixels),
                "nuclei_mask": save_image(f"{n}-mask.png", numbers),
                "domain": "frozen",
            }
        )
    settings = {
        "configs": ["train_detector.json"],
        "epochs": 1,
        "crops_per_epoch": 1200,
        "batch_size": 4,
        "widths": [8, 16],
    }
    folder = Bundle(GENERATION, dataset_dir=write_rows("m.csv", rows), **settings).run()
    assert read_json(folder / "model.json")["validation"]["val_f1"] > 0.5
    assert start.load_detector(folder).probabilities(tissue_field(101)).shape == (2, 101, 101)
    binary = write_rows("b.csv", [row | {"nuclei_mask": f"{n}-binary.png"} for n, row in enumerate(rows)])
    with pytest.raises(GasError, match="a number of its own"):
        Bundle(GENERATION, dataset_dir=binary, **settings).run()


def test_test_patients_are_left_out_and_an_uneven_mix_of_labels_is_warned_of(said):
    rows = [
        {
            "path": f"{domain}{n}.png",
            "case_id": f"P{n}",
            "domain": domain,
            "split": "test" if n < 2 else "train",
            "label": "tumour" if domain == "ffpe" or n % 2 else "normal",
        }
        for domain in ("frozen", "ffpe")
        for n in range(12)
    ]
    domains = TrainingDomains(write_rows("m.csv", rows))
    trained, validated = (
        {entry.case_id for entry in part} for part in (domains.frozen + domains.ffpe, domains.validation)
    )
    assert validated and not trained & validated
    assert not {"P0", "P1"} & (trained | validated | {entry.case_id for entry in domains.reference})
    assert "tumour is 50% of frozen and 100% of FFPE" in said.text
