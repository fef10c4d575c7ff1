"""Training speed of all three bundles, against the published way of training each."""

import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import timm
import torch

from benchmarks.lung_bags import unpack_lung_bags
from benchmarks.measure import Figure, seconds, whole_process
from benchmarks.slides import build_slide
from gas_monai import api
from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT, Bundle, bundle_folder
from gas_monai.files import read_record
from gas_monai.networks.adapter import QualityNetwork
from gas_monai.networks.pathology import ENCODERS
from tests.samples import bundle_command, graded_folders, write_rows


def gan_speed(dataset: Path, configs: list[str], steps: int, **settings: object) -> dict[str, float]:
    encoder = read_record(bundle_folder(GENERATION) / "models/model.json")["text_encoder"]
    trainer = Bundle(GENERATION, configs, dataset_dir=dataset, text_encoder=encoder, **settings)["train#trainer"]
    batches, waiting = iter(trainer.data_loader), 0.0
    for batch in islice(batches, max(steps // 5, 1)):
        trainer._iteration(trainer, batch)
    start = time.perf_counter()
    for _ in range(steps):
        asked = time.perf_counter()
        batch = next(batches)
        waiting += time.perf_counter() - asked
        trainer._iteration(trainer, batch)
    elapsed = time.perf_counter() - start
    return {
        "pixels_a_second": steps * batch["frozen"][..., 0].size / elapsed,
        "step_seconds": elapsed / steps,
        "share_waiting_for_data": waiting / elapsed,
    }


def _generation(data: Path, work: Path) -> Iterator[Figure]:
    paper, ours = (
        gan_speed(data / "tiles", ["train.json", "paper.json"], 1),
        gan_speed(data / "tiles", ["train.json"], 100),
    )
    yield "generator, paper", paper
    yield "generator, default", ours | {"speed_up": ours["pixels_a_second"] / paper["pixels_a_second"]}
    rows = [
        {"path": build_slide(data, work, 3400, 0.2527, codec), "domain": domain}
        for codec, domain in (("j2k", "frozen"), ("jpeg", "ffpe"))
    ]
    yield "generator, default, from 40× slides", gan_speed(write_rows(work / "slides.csv", rows), ["train.json"], 150)


def _assessment(work: Path) -> Iterator[Figure]:
    """ViT-L with random weights, both ways in float32, on an epoch of eight tiles."""
    vit = timm.create_model(ENCODERS["uni"].architecture, **ENCODERS["uni"].timm_arguments, num_classes=0)
    network = QualityNetwork(["quality"], "uni", vit=vit)
    bundle = Bundle(ASSESSMENT, ["train.json", "paper.json"], dataset_dir=graded_folders(work / "graded", 5))
    bundle.provide("network_def", network)
    trainer, count = bundle["train#trainer"], len(bundle["train#dataset"])

    def our_epoch() -> None:
        for batch in trainer.data_loader:
            trainer._iteration(trainer, batch)

    def authors_epoch() -> None:
        network.vit.requires_grad_(True).zero_grad()
        tokens = network.frozen_tokens(torch.rand(count, 3, 224, 224))
        trainer._iteration(trainer, (tokens, torch.zeros(count, 1, 1, dtype=torch.long)))

    first, later, authors = seconds(our_epoch), seconds(our_epoch), seconds(authors_epoch)
    yield (
        "ViT-L epoch",
        {"authors_seconds": authors, "first_epoch_speed_up": authors / first, "speed_up": authors / later},
    )


def _support(data: Path, work: Path) -> Iterator[Figure]:
    manifest, rates = unpack_lung_bags(data, work / "bags"), {}
    for name, settings in (("one bag a step", {"bags_per_step": 1}), ("default", {})):
        bundle = Bundle(
            SUPPORT, ["train.json"], dataset_dir=manifest, features_dir=manifest.parent, test_fold=0, **settings
        )
        trainer = bundle["train#trainer"]
        rates[name] = len(bundle["train#dataset"]) / seconds(
            lambda t=trainer: [t._iteration(t, batch) and None for batch in t.data_loader], 2, warm_up=True
        )
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            auroc = api.crossval(manifest, folder, features_dir=manifest.parent, **settings)["folds"]["all"][
                "mean_auroc"
            ]
        yield (
            f"CLAM, {name}",
            {
                "bags_a_second": rates[name],
                "speed_up": rates[name] / rates["one bag a step"],
                "mean_test_auroc": auroc,
                "crossval_seconds": time.perf_counter() - start,
            },
        )

    for number in range(4):
        torch.save(torch.randn(50_000, 1024), work / f"large-{number}.pt")
    large = write_rows(
        work / "large.csv", [{"features": f"large-{number}.pt", "label": "ab"[number % 2]} for number in range(4)]
    )
    yield (
        "CLAM, bags of 50,000 × 1,024",
        whole_process(*bundle_command(SUPPORT, ["train.json"], launcher=[sys.executable], dataset_dir=large, epochs=1)),
    )


def run(data: Path, work: Path) -> Iterator[Figure]:
    yield from _generation(data, work)
    yield from _assessment(work)
    yield from _support(data, work)
