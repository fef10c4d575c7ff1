import logging
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from gas_monai import api
from gas_monai.bundle import GENERATION, Bundle
from gas_monai.errors import GasError
from gas_monai.generation import trainer as gan_trainer
from gas_monai.generation import validation as gan_validation
from gas_monai.generation.domains import TrainingDomains
from gas_monai.networks.encoders import to_tensor
from gas_monai.slides.marks import is_synthetic
from gas_monai.slides.phantom import draw_phantom
from gas_monai.slides.reader import open_slide
from gas_monai.stats.estimate import Estimate
from gas_monai.stats.faithfulness import nucleus_auroc
from tests.samples import (
    QUICK_GAN,
    bundle_command,
    largest_difference,
    read_all,
    read_json,
    save_image,
    unpaired_folders,
    write_rows,
)


@pytest.fixture
def folders(tmp_path):
    return unpaired_folders(tmp_path / "data")


def training(dataset, configs=("train.json",), **settings):
    return Bundle(GENERATION, configs, dataset_dir=dataset, **(QUICK_GAN | settings))


def test_monais_command_fine_tunes_from_another_folder_and_the_result_converts(folders, small_slide, converter):
    subprocess.run(
        bundle_command(GENERATION, ["train.json"], dataset_dir=folders, output_dir="run", **QUICK_GAN), check=True
    )
    assert read_json("run/model.json")["fine_tuned_from"] == converter.weights_sha256
    assert is_synthetic(Path("run/previews/epoch-0001.png"))
    (record,) = api.convert(small_slide, "out.tiff", weights="run")
    assert record["weights_sha256"] != converter.weights_sha256


def test_a_resumed_run_equals_an_unbroken_one(folders):
    training(folders, epochs=2, output_dir="whole").run()
    broken = training(folders, epochs=2, output_dir="broken")
    trainer = broken["train#trainer"]
    trainer.add_event_handler(gan_trainer.Events.ITERATION_STARTED(once=5), lambda: 1 / 0)
    with pytest.raises(RuntimeError):
        broken.run()
    with pytest.raises(GasError, match="already holds a run"):
        training(folders, epochs=2, output_dir="broken").run()
    training(folders, epochs=2, output_dir="broken", resume=True).run()
    whole, resumed = (torch.load(f"{name}/checkpoint.pt")["parts"]["averaged"] for name in ("whole", "broken"))
    assert all(torch.allclose(whole[key], resumed[key], atol=1e-6) for key in whole)


def test_the_papers_recipe_trains_resumes_and_converts_without_seams(folders, monkeypatch):
    """At a narrow width, so that it is quick; `benchmarks.training` runs the full one."""
    monkeypatch.setattr(gan_trainer, "embed_text", lambda *_: torch.ones(768) / 768**0.5)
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
        generated, _ = trainer._translate(to_tensor(pixels))
        assert generated[..., :32].mean() < generated[..., 64:].mean() - 0.2


def test_crops_come_from_whole_slides_too(slide):
    rows = [{"path": slide, "domain": "frozen"}, {"path": shutil.copy(slide, "ffpe.tiff"), "domain": "FFPE"}]
    batches = list(training(write_rows("m.csv", rows), steps_per_epoch=10, fragment_share=0.0)["train#dataset"])
    for domain in ("frozen", "ffpe"):
        crops = np.concatenate([batch[domain] for batch in batches])
        assert crops.shape == (40, 96, 96, 3) and (crops[..., 1] < 215).mean() > 0.7


def test_masks_stay_on_their_nuclei_through_cropping_and_turning(small_slide):
    phantom = draw_phantom(700, 600)
    frozen = {"path": save_image("a.png", phantom.pixels), "nuclei_mask": save_image("mask.png", phantom.nuclei)}
    rows = [frozen | {"domain": "frozen"}, {"path": small_slide, "nuclei_mask": "", "domain": "ffpe"}]
    for batch in training(write_rows("m.csv", rows), stain_jitter=0.0, fragment_share=0.0)["train#dataset"]:
        assert nucleus_auroc(np.vstack(batch["frozen"]), np.vstack(batch["nuclei"])) > 0.97


def test_the_most_realistic_of_the_faithful_epochs_is_kept(folders, monkeypatch):
    harm, distance = iter([0.3, 0.5, 1.5, 0.2]), iter([0.3, 1.0, 0.2, 0.1, 0.25])  # the second is the frozen input's
    monkeypatch.setattr(gan_validation, "unfaithfulness", lambda _: next(harm))
    monkeypatch.setattr(gan_validation, "kid", lambda *_: Estimate(next(distance)))
    training(folders, epochs=4, steps_per_epoch=1, output_dir="run").run()
    assert read_json("run/model.json")["epoch"] == 2


def test_test_patients_are_left_out_and_an_uneven_mix_of_labels_is_warned_of(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("gas_monai"), "propagate", True)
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
    assert "tumour is 50% of frozen and 100% of FFPE" in caplog.text
