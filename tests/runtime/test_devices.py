"""The choice of a device and a precision, with the answers that torch gives for cards that are not here."""

import pickle
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from gas_monai import api
from gas_monai.bundle import GENERATION, Bundle
from gas_monai.cli.doctor import _gpu_checks
from gas_monai.errors import GasError
from gas_monai.jobs.cohort import _Parcel
from gas_monai.runtime import devices
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.runtime.placement import Placement
from gas_monai.support.classifier import predict_entries
from gas_monai.training import distributed
from tests.processes import free_port
from tests.samples import convert_pixels, tissue_field

OLD_CARD = (6, 1), "CUDA error: no kernel image is available for execution on the device\nSearch for more."
OLD_DRIVER = (8, 6), "The NVIDIA driver on your system is too old (found version 11040). Please update your GPU driver"
T4, H100 = ((7, 5), None), ((9, 0), None)


@pytest.fixture
def install(monkeypatch):
    """Each card is its capability, and the error that torch raises on using it."""

    def install(*cards):
        def ones(size, device):
            if error := cards[torch.device(device).index][1]:
                raise RuntimeError(error)
            return torch.zeros(size)

        def capability(device):
            return cards[getattr(device, "index", device)][0]

        cuda = {"device_count": lambda: len(cards), "get_device_capability": capability}
        cuda |= {"get_device_name": lambda _: "Card", "get_arch_list": lambda: ["sm_75", "sm_90"]}
        for name, function in (cuda | {"is_initialized": lambda: False}).items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.setattr(devices, "torch", SimpleNamespace(**vars(torch) | {"ones": ones}))
        forget()

    def forget():
        devices.gpu_fault.cache_clear()
        devices._warn_once.cache_clear()

    yield install
    forget()


@pytest.mark.parametrize(
    ("card", "cause"), [(OLD_CARD, "sm_61, but torch .* only for sm_75, sm_90"), (OLD_DRIVER, "driver is too old")]
)
def test_a_card_that_torch_cannot_use_is_passed_over_with_its_cause(install, caplog, card, cause):
    install(card)
    assert devices.pick_device().type == devices.pick_device().type == "cpu"
    assert len(caplog.messages) == 1 and "The CPU is used" in caplog.text
    with pytest.raises(GasError, match=cause):
        devices.pick_device("cuda")
    install(card, T4)
    assert devices.pick_device() == torch.device("cuda:1")
    first, second = (check for _, check, *_ in _gpu_checks())
    with pytest.raises(GasError, match=cause):
        first()
    assert second() == "Card, float16"


@pytest.mark.parametrize(("card", "precision"), [(H100, "bfloat16"), (T4, "float16"), (((6, 1), None), "float32")])
def test_a_card_gets_its_fastest_precision(install, card, precision):
    install(card)
    assert Placement().precision == precision


def test_float16_is_close_to_float32_and_its_overflow_is_refused():
    field = tissue_field(128)
    half, single = (convert_pixels(api.load_converter(precision=name), field) for name in ("float16", "float32"))
    assert np.abs(half.astype(int) - single).max() <= 1
    with pytest.raises(GasError, match="--precision float32"):
        Placement("cpu", "float16").run(lambda x: x * 1000, torch.full((1, 2), 1000.0).half())
    with pytest.raises(GasError, match="Training cannot use float16"):
        devices.autocast(torch.device("cpu"), "float16")


def test_probabilities_become_float64_only_on_the_host():
    class OnApplesGpu(torch.Tensor):
        def double(self):
            raise TypeError("MPS has no float64")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    output = SimpleNamespace(logits=torch.tensor([[0.0, 20.0]]).as_subclass(OnApplesGpu))
    network = SimpleNamespace(packed=lambda _: output, centre=torch.zeros(2), classes=["a", "b"], eval=lambda: network)
    cohort = SimpleNamespace(features=lambda _: torch.zeros(3, 2))
    predictions = predict_entries(network, cohort, [SimpleNamespace(label="b", case_id="1")])
    assert 0.99 < predictions.probabilities[0, 1] < 1


def test_a_worker_chooses_its_own_device_and_precision(install):
    install(H100)
    runner = BatchRunner(torch.nn.Conv2d(3, 1, 1))
    sent, weight = pickle.dumps((runner, api.load_converter())), runner._network.weight.clone()
    assert (runner.device.type, runner.batch_size) == ("cuda", 128)
    install()
    runner, converter = pickle.loads(sent)
    assert runner.device.type == converter.device.type == runner.network.weight.device.type == "cpu"
    assert runner.batch_size == 8 and torch.equal(runner.network.weight, weight.to(runner.dtype))


def test_a_worker_passes_on_the_job_as_it_came():
    network = torch.nn.Conv2d(3, 1, 1)
    parcel = _Parcel(pickle.dumps(BatchRunner(network, "cpu", "bfloat16")))
    assert parcel.job.network.weight.dtype == torch.bfloat16
    assert torch.equal(pickle.loads(pickle.dumps(parcel)).job._network.weight, network.weight)


def test_a_gpu_trains_on_larger_batches(install):
    for cards, slides in (((), 2), ((H100,), 16)):
        install(*cards)
        assert Bundle(GENERATION, ["train.json"])["slides_per_batch"] == slides


def test_the_other_processes_wait_out_a_long_validation(install, monkeypatch):
    install()
    for name, value in {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "RANK": 0, "WORLD_SIZE": 1}.items():
        monkeypatch.setenv(name, str(value))
    distributed.join()
    try:
        assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout >= timedelta(hours=12)
    finally:
        distributed.leave()
