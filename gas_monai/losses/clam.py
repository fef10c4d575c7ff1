"""CLAM's loss: the bag's label, and pseudo-labels for the tiles with the most and the least attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gas_monai.networks.clam import ClamOutput


class ClamLoss(nn.Module):
    """With `subtyping` the classes exclude each other, so the top tiles of every other class are negatives too."""

    def __init__(self, bag_weight: float = 0.7, top_k: int = 8, subtyping: bool = False) -> None:
        super().__init__()
        self.bag_weight, self.top_k, self.subtyping = bag_weight, top_k, subtyping

    def forward(self, output: ClamOutput, labels: Tensor) -> Tensor:
        bag_loss = F.cross_entropy(output.logits.float(), labels)
        return self.bag_weight * bag_loss + (1 - self.bag_weight) * self.instance_loss(output, labels)

    def instance_loss(self, output: ClamOutput, labels: Tensor) -> Tensor:
        bags, classes = output.logits.shape
        attention = output.attention.detach().expand(bags, classes, -1)
        inside = attention > -torch.inf
        k = min(self.top_k, attention.shape[2])
        top, bottom = attention.topk(k).indices, attention.where(inside, torch.inf).topk(k, largest=False).indices
        # In a small bag k is clamped, so that no tile is both a positive and a negative.
        used = torch.arange(k, device=labels.device) < inside.sum(2, keepdim=True) // 2
        each_class = torch.arange(classes, device=labels.device)[:, None]
        losses = -output.tile_logits.float().log_softmax(2)
        is_true = labels[:, None] == each_class.T

        def mean(values: Tensor) -> Tensor:
            return (values * used).sum(2) / used.sum(2).clamp_min(1)

        of_true_class = mean(losses[top, each_class, 1] + losses[bottom, each_class, 0]) / 2
        if self.subtyping:
            return of_true_class.where(is_true, mean(losses[top, each_class, 0])).mean()
        return of_true_class[is_true].mean()
