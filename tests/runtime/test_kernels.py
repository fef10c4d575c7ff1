import copy
import pickle

import numpy as np
import pytest
import torch

from gas_monai.networks.encoders import TileEncoder, to_tensor
from gas_monai.networks.generator import Generator
from gas_monai.runtime.encoding import BatchRunner
from gas_monai.runtime.kernels import choose_generator_kernels
from gas_monai.runtime.placement import Placement
from tests.samples import tissue_field


@pytest.fixture(scope="module")
def tiles():
    return [tissue_field(448)[:224, start : start + 224] for start in (0, 224)]


@pytest.fixture(params=["AVX2", "AVX512"])
def capability(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)
    return request.param


@pytest.mark.parametrize("detector_widths", [None, (8, 8, 8)])
def test_the_generators_quick_kernels_give_its_plain_values(capability, detector_widths):
    torch.manual_seed(0)
    plain = Generator(detector_widths=detector_widths).folded()
    if plain.restain is not None:
        plain.restain.curve.normal_(0, 0.2)
    quick, pixels = copy.deepcopy(plain), tissue_field(128).copy()
    pixels[:, 70:] = np.linspace(190, 255, 128)[:, None, None]  # so that the gate takes every value
    choose_generator_kernels(quick, Placement("cpu", "float32"))
    assert (type(quick.shuffle) is type(plain.shuffle)) == (capability == "AVX512")
    image = to_tensor(pixels[None])
    torch.testing.assert_close(quick.change(image), plain.change(image), atol=1e-5, rtol=0)


def test_the_quick_kernels_give_the_plain_networks_values_here_and_on_a_worker(tiles, capability):
    encoder = TileEncoder().eval()
    with torch.no_grad():
        plain = encoder(to_tensor(np.stack(tiles))).numpy()
    runner = BatchRunner(encoder, "cpu", "float32")
    np.testing.assert_allclose(runner(tiles), plain, atol=1e-3)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(runner))(tiles), plain, atol=1e-3)


def test_a_placed_network_still_has_gradients(capability):
    layer = torch.nn.Linear(5, 3)
    runner, inputs = BatchRunner(layer, "cpu", "float32"), torch.rand(2, 5, requires_grad=True)
    runner.network(inputs).sum().backward()
    torch.testing.assert_close(inputs.grad[0], layer.weight.sum(0))
