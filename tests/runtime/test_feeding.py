"""The way to a GPU, on the CPU in its place, and on a real one where there is one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from gas_monai import api
from gas_monai.bundle import GENERATION, Bundle
from gas_monai.data.bags import read_bag
from gas_monai.runtime import devices
from gas_monai.runtime.feeding import Feeder
from gas_monai.runtime.placement import Placement
from tests.processes import wait_for
from tests.samples import (
    PLANTED_ENCODER,
    QUICK_GAN,
    largest_difference,
    read_all,
    read_json,
    read_rows,
    unpaired_folders,
)

needs_gpu = pytest.mark.skipif(devices.pick_device().type != "cuda", reason="no GPU")
ON_EACH = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.fixture
def as_a_gpu(monkeypatch):
    """From this call on, the CPU is fed as a GPU would be."""
    return lambda: monkeypatch.setattr(devices, "is_accelerator", lambda _: True)


class Held:
    """A network that does not start until it is let go, so that requests pile up."""

    def __init__(self):
        self.go, self.sizes = threading.Event(), []

    def __call__(self, rows):
        self.sizes.append(len(rows))
        self.go.wait(60)
        if rows.isnan().any():
            raise ValueError("bad rows")
        return rows * 2


def pile_up(feeder, network, requests, pool, batch_size):
    """After two requests that occupy the feeder's threads."""
    futures = []
    for count in (1, 2):
        pool.submit(feeder, network, torch.zeros(1, 1), batch_size)
        wait_for(lambda count=count: len(network.sizes) == count)
    futures += [pool.submit(feeder, network, rows, batch_size) for rows in requests]
    wait_for(lambda: len(feeder._waiting) == len(requests))
    network.go.set()
    return futures


@ON_EACH
def test_waiting_threads_share_batches_of_like_rows_and_each_gets_its_own(device):
    feeder, network = Feeder(devices.pick_device(device)), Held()
    requests = [torch.rand(4, 3) for _ in range(10)] + [torch.rand(3, 5)]
    with ThreadPoolExecutor(16) as pool:
        futures = pile_up(feeder, network, requests, pool, 16)
    assert sorted(network.sizes[2:]) == [3, 8, 16, 16]
    assert all(torch.equal(future.result(), rows * 2) for future, rows in zip(futures, requests, strict=True))


def test_a_failure_reaches_every_thread_of_its_batch_and_no_later_one():
    feeder, network = Feeder(torch.device("cpu")), Held()
    with ThreadPoolExecutor(8) as pool:
        futures = pile_up(feeder, network, [torch.ones(1, 2), torch.full((1, 2), torch.nan)], pool, 8)
    assert [str(future.exception()) for future in futures] == ["bad rows"] * 2
    assert feeder(network, torch.ones(1, 2), 8).tolist() == [[2, 2]]


@needs_gpu
def test_copies_that_overlap_with_the_network_mix_nothing_up():
    feeder = Feeder(devices.pick_device("cuda"))

    def slow(rows):
        torch.cuda._sleep(1_000_000)
        return rows + 1

    def is_right(number):
        return bool((feeder(slow, torch.full((2, 1 << 20), float(number)), 8) == number + 1).all())

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(is_right, range(300)))


def test_a_gpu_is_fed_by_every_core_whatever_torch_is_held_to(as_a_gpu, monkeypatch):
    as_a_gpu()
    monkeypatch.setattr(devices, "core_count", lambda: 12)
    before, together = torch.get_num_threads(), threading.Barrier(24)
    assert sorted(Placement("cpu").map(lambda _: together.wait(60), range(24))) == list(range(24))
    assert torch.get_num_threads() == before


def results(slide, folder, **settings):
    api.convert(slide, folder, lossless=True, **settings)
    api.assess(slide, folder, **settings)
    api.features(slide, folder, encoder=PLANTED_ENCODER, convert=True, **settings)
    scores = np.array([float(row["quality"]) for row in read_rows(f"{folder}/scores.csv")])
    bag = read_bag(next(Path(folder).rglob("*.h5")))
    return read_all(f"{folder}/{slide.stem}.tiff"), scores, bag.features


def test_feeding_changes_no_result(small_slide, as_a_gpu):
    plain = results(small_slide, "plain", device="cpu", precision="float32")
    as_a_gpu()
    fed = results(small_slide, "fed", device="cpu", precision="float32")
    assert largest_difference(plain[0], fed[0]) == 0
    assert np.allclose(plain[1], fed[1], atol=1e-4) and np.allclose(plain[2], fed[2], atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("precision", ["float32", "float16", "auto"])
def test_a_gpu_gives_the_results_of_the_cpu(slide, precision):
    cpu = results(slide, "cpu", device="cpu", precision="float32")
    gpu = results(slide, "gpu", device="cuda", precision=precision)
    assert np.abs(cpu[0].astype(int) - gpu[0]).mean() < 0.5
    assert np.allclose(cpu[1], gpu[1], atol=0.05)
    assert torch.cosine_similarity(torch.tensor(cpu[2]).float(), torch.tensor(gpu[2]).float()).min() > 0.99


@needs_gpu
def test_a_gpu_trains_the_generator(tmp_path):
    Bundle(
        GENERATION, ["train.json"], output_dir="run", device="cuda", dataset_dir=unpaired_folders(tmp_path), **QUICK_GAN
    ).run()
    assert read_json("run/model.json")["validation"]


def test_training_batches_are_the_same_from_many_threads(tmp_path):
    crops = Bundle(
        GENERATION,
        ["train.json"],
        output_dir="run",
        dataset_dir=unpaired_folders(tmp_path),
        **QUICK_GAN | {"steps_per_epoch": 12},
    )
    crops = crops["train#dataset"]
    alone, crops._threads = [crops[step] for step in range(12)], 4
    for one, other in zip(alone, crops, strict=True):
        assert all(np.array_equal(one[key], other[key]) for key in one)
