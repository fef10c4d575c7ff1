import pickle

import numpy as np
import pytest
import torch

from gas_monai.networks.encoders import TileEncoder, to_tensor
from gas_monai.runtime.encoding import BatchRunner
from tests.samples import tissue_field


@pytest.fixture(scope="module")
def tiles():
    return [tissue_field(448)[:224, start : start + 224] for start in (0, 224)]


def test_the_quick_kernels_give_the_plain_networks_values_here_and_on_a_worker(tiles):
    encoder = TileEncoder().eval()
    with torch.no_grad():
        plain = encoder(to_tensor(np.stack(tiles))).numpy()
    runner = BatchRunner(encoder, "cpu", "float32")
    np.testing.assert_allclose(runner(tiles), plain, atol=1e-3)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(runner))(tiles), plain, atol=1e-3)


def test_a_placed_network_still_has_gradients():
    layer = torch.nn.Linear(5, 3)
    runner, inputs = BatchRunner(layer, "cpu", "float32"), torch.rand(2, 5, requires_grad=True)
    runner.network(inputs).sum().backward()
    torch.testing.assert_close(inputs.grad[0], layer.weight.sum(0))
