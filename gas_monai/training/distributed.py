"""Data-parallel training under torchrun: NCCL with GPUs, gloo without."""

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gas_monai.runtime.devices import pick_device

# The others wait while the first validates or uploads, which can outlast NCCL's ten minutes. If a process dies,
# torchrun stops the rest without waiting for this.
_PATIENCE = timedelta(days=1)


def join() -> None:
    if not dist.is_initialized():
        device = local_device()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def local_device() -> torch.device:
    """It tries no card but its own, since each process that touches one takes memory there."""
    return pick_device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.device_count() else "cpu")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def from_first(value: Any) -> Any:
    """The first process's `value`, in every process."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box)
    return box[0]


@torch.no_grad()
def average(tensors: Iterable[Tensor]) -> None:
    """Replaces each tensor by its mean over the processes, in one message."""
    tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
    if not (tensors and dist.is_initialized()):
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    dist.all_reduce(flat)
    for tensor, mean in zip(tensors, (flat / world_size()).split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(mean.view(tensor.shape))


def keep_in_step(parts: Iterable[object]) -> None:
    """Starts all processes from equal weights, and has each optimiser average gradients before it steps.

    DistributedDataParallel expects one forward pass for each backward pass, which a GAN does not give it.
    """
    if not dist.is_initialized():
        return
    for part in parts:
        if isinstance(part, nn.Module):
            for tensor in part.state_dict().values():
                tensor.copy_(from_first(tensor.cpu()))
        elif isinstance(part, torch.optim.Optimizer):
            part.register_step_pre_hook(_average_gradients)


def _average_gradients(optimizer: torch.optim.Optimizer, *_: object) -> None:
    average(p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None)
