import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from gas_monai.losses.clam import ClamLoss
from gas_monai.networks.clam import Clam, pack
from gas_monai.training.batches import ShuffledBatches

bag_sizes = st.lists(st.integers(1, 25), min_size=1, max_size=5)


def network_and_bags(sizes, multi_branch):
    torch.manual_seed(0)
    network = Clam(6, "abc", multi_branch, 16, 8).eval()
    for layer in (network.branches, network.bag_heads):
        layer.reset_parameters()
    return network, [torch.randn(size, 6) for size in sizes]


def equation_3(network, bag):
    hidden = network.embed(bag).relu()
    v, u = network.gates(hidden).chunk(2, 1)
    attention = network.branches(v.tanh() * u.sigmoid()).softmax(0).expand(-1, 3)
    return hidden, attention, torch.stack([network.bag_heads(attention[:, c] @ hidden)[c] for c in range(3)])


@given(bag_sizes, st.booleans())
def test_packed_bags_give_equation_3_for_each(sizes, multi_branch):
    network, bags = network_and_bags(sizes, multi_branch)
    expected = torch.stack([equation_3(network, bag)[2] for bag in bags])
    assert torch.allclose(network.packed(pack(bags)).logits, expected, atol=1e-5)
    assert torch.allclose(network(bags[0].T[None])[0], expected[0].softmax(0), atol=1e-5)


@given(bag_sizes, st.booleans(), st.booleans())
def test_the_instance_loss_equals_a_loop_with_k_clamped(sizes, multi_branch, subtyping):
    network, bags = network_and_bags(sizes, multi_branch)
    labels, losses = torch.arange(len(bags)) % 3, []
    for bag, label in zip(bags, labels, strict=True):
        (hidden, attention, _), k = equation_3(network, bag), min(8, len(bag) // 2)
        for c in range(3) if subtyping else [int(label)]:
            order, logits = attention[:, c].argsort(descending=True), network.tile_heads(hidden)[:, 2 * c : 2 * c + 2]
            tiles, targets = (
                ([*order[:k], *order[len(bag) - k :]], [1] * k + [0] * k) if c == label else (list(order[:k]), [0] * k)
            )
            losses.append(F.cross_entropy(logits[torch.stack(tiles)], torch.tensor(targets)).item() if k else 0)
    assert ClamLoss(subtyping=subtyping).instance_loss(network.packed(pack(bags)), labels).item() == pytest.approx(
        np.mean(losses), abs=1e-5
    )


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Clam(6, "ab").train()._drop(torch.ones(1001, 333))
    assert ((dropped == 0).float().mean().item(), dropped.mean().item()) == pytest.approx((0.25, 1), abs=0.005)


@given(st.integers(1, 50), st.integers(1, 9), st.integers(1, 3))
def test_processes_take_equal_steps_and_between_them_every_item(count, size, processes):
    shares = [list(ShuffledBatches(list, count, size, rank=rank, world_size=processes)) for rank in range(processes)]
    assert len({len(share) for share in shares}) == 1
    assert all(1 <= len(batch) <= size for share in shares for batch in share)
    assert {index for share in shares for batch in share for index in batch} == set(range(count))


def test_a_rare_class_is_drawn_as_often_as_a_common_one():
    drawn = np.concatenate(list(ShuffledBatches(list, 100, 10, [1 / 10] * 10 + [1 / 90] * 90)))
    assert 45 <= (drawn < 10).sum() <= 55
