"""Training from real frozen crops and simulated pairs. MONAI's two GAN trainers fit neither."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import Trainer
from monai.inferers import Inferer
from monai.losses import PatchAdversarialLoss
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.optim.swa_utils import get_ema_multi_avg_fn

from gas_monai.errors import GasError
from gas_monai.generation.crops import TrainingCrops
from gas_monai.losses import faithfulness
from gas_monai.losses.patchnce import PatchNCELoss
from gas_monai.networks.discriminator import Discriminator
from gas_monai.networks.encoders import to_tensor
from gas_monai.networks.generator import Generator
from gas_monai.runtime.devices import autocast
from gas_monai.runtime.settings import unused
from gas_monai.training import distributed
from gas_monai.training.handlers import LinearDecay

_MAX_GRADIENT_NORM = 5.0
_STATISTICS_MOMENTUM = 0.005
_PUBLISHED_TERMS = ("adversarial", "nce", "identity_nce")
_PAIR_TERMS = ("pixels", "detail", "features")
_NUCLEUS_TERMS = ("nuclei", "contrast", "chromatin", "hue")


class ContrastiveGanTrainer(Trainer):
    """`loss_weights` names the terms to use: the paper's, those on simulated pairs, and those on real nuclei."""

    def __init__(
        self,
        device: torch.device,
        max_epochs: int,
        train_data_loader: TrainingCrops,
        network: Generator,
        discriminator: Discriminator,
        contrastive_loss: PatchNCELoss,
        loss_weights: Mapping[str, float],
        inferer: Inferer,
        learning_rate: float = 2e-4,
        discriminator_learning_rate: float = 2e-4,
        averaging: float = 0.0,
        flip_equivariance: bool = True,
        precision: str = "auto",
        train_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(device, max_epochs, train_data_loader, decollate=False)
        self.loss_weights = _usable(loss_weights, train_data_loader, discriminator)
        self.network, self.discriminator, self.contrastive_loss = (
            module.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
            for module in (network, discriminator, contrastive_loss)
        )
        if train_data_loader.restain is not None:
            self.detector = copy.deepcopy(train_data_loader.restain.detector).to(
                device, memory_format=torch.channels_last
            )  # type: ignore[call-overload]
        for layer in network.normed_layers():
            layer.crops_per_slide = train_data_loader.crops_per_slide
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self.inferer, self.averaging, self.flip_equivariance = inferer, averaging, flip_equivariance
        self._autocast = partial(autocast, device, precision)
        self.adversarial_loss = PatchAdversarialLoss(criterion="least_squares", no_activation_leastsq=True)
        self.optimizers = [
            torch.optim.Adam(parameters, betas=(0.5, 0.999), fused=True)
            for parameters in (
                [*(p for p in network.parameters() if p.requires_grad), *contrastive_loss.parameters()],
                discriminator.heads.parameters(),
            )
        ]
        for optimizer, rate in zip(self.optimizers, (learning_rate, discriminator_learning_rate), strict=True):
            LinearDecay(optimizer, rate, share=0.5).attach(self)
        _accept_fewer_heads(discriminator.heads, self.optimizers[1])
        self.add_event_handler(Events.EPOCH_COMPLETED, self._share_statistics)
        for handler in train_handlers:
            handler.attach(self)

    def checkpoint_parts(self) -> dict[str, Any]:
        return {
            "network": self.network,
            "averaged": self.averaged,
            "discriminator": self.discriminator.heads,
            "contrastive_loss": self.contrastive_loss,
            "optimizer": self.optimizers[0],
            "discriminator_optimizer": self.optimizers[1],
        }

    def _share_statistics(self) -> None:
        distributed.average([*self.network.statistics(), *self.averaged.statistics()])

    def _iteration(self, engine: Trainer, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        data = {key: torch.as_tensor(values).to(self.state.device) for key, values in batch.items()}
        sources = [key for key in ("frozen", "simulated") if key in data]
        inputs, ffpe = to_tensor(torch.cat([data[key] for key in sources])), to_tensor(data["ffpe"])
        curves, count = torch.cat([data[f"{key}_curve"] for key in sources]), len(ffpe)
        with torch.no_grad():
            restained = self.network.restained(inputs, curves)
            if self.network.is_unmeasured:
                self._measure_for_good(restained)
        generated, contrastive = self._translate(inputs, curves, restained[:count], remember_statistics=True)
        with self._autocast():
            # Viewed apart, since the gradient of a slice of these maps would lose their memory layout.
            real_views, generated_views, *paired_views = self.discriminator.views(ffpe, *generated.split(count))
        discriminator_loss = self._train_discriminator(real_views, generated_views)

        self.discriminator.heads.requires_grad_(False).eval()
        of_frozen, of_simulated, nuclei = generated[:count], generated[count:], data["nuclei"][:, None].float()
        formulas = {
            "adversarial": lambda: self._adversarial(self._verdicts(generated_views), real=True),
            "nce": lambda: contrastive,
            "identity_nce": lambda: self._translate(ffpe, torch.zeros_like(curves[:count]), ffpe)[1],
            "pixels": lambda: faithfulness.pixel_loss(of_simulated, ffpe),
            "detail": lambda: faithfulness.detail_loss(of_simulated, ffpe),
            "features": lambda: faithfulness.feature_loss(paired_views[0][1:], real_views[1:]),
            "nuclei": lambda: faithfulness.agreement_loss(self._detect(of_frozen), self._detect(inputs[:count])),
            "contrast": lambda: faithfulness.contrast_loss(of_frozen, inputs[:count], nuclei),
            "chromatin": lambda: faithfulness.chromatin_loss(of_frozen, restained[:count], nuclei),
            "hue": lambda: faithfulness.hue_loss(of_frozen, restained[:count]),
        }
        terms = {name: formulas[name]() for name in self.loss_weights}
        total = torch.stack([self.loss_weights[name] * value for name, value in terms.items()]).sum()
        _step(self.optimizers[0], total)
        self._update_average()
        return {"loss": total, "loss_discriminator": discriminator_loss} | {f"loss_{k}": v for k, v in terms.items()}

    def _measure_for_good(self, restained: Tensor) -> None:
        """A network that is the same for every slide keeps the statistics of its first batch."""
        self.network.absorb_statistics(restained, 1.0)
        distributed.average(self.network.statistics())
        self.averaged.load_state_dict(self.network.state_dict())

    def _translate(
        self, image: Tensor, curves: Tensor, restained: Tensor, remember_statistics: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The generated images, never mirrored, and the PatchNCE loss of the first ones against `restained`.

        With flip-equivariance the generator sometimes sees the mirror image, and its output's maps are flipped back
        before they meet those of the unmirrored input.
        """
        network = self.network
        mirrored = self.flip_equivariance and bool(torch.rand(()) < 0.5)
        with self._autocast():
            output = self.inferer(image.flip(3) if mirrored else image, network, curves)
            if remember_statistics and network.stem.slide_share:
                for layer in network.normed_layers():
                    layer.absorb_measured(max(_STATISTICS_MOMENTUM, 1 / (self.state.iteration + 1)))
            output_maps = network.contrastive_maps(output[: len(restained)])
            with torch.no_grad():
                input_maps = network.contrastive_maps(restained)
            if mirrored:
                output, output_maps = output.flip(3), [output_map.flip(3) for output_map in output_maps]
            return output, self.contrastive_loss(input_maps, output_maps)

    def _detect(self, image: Tensor) -> Tensor:
        with self._autocast():
            return self.detector(image)

    def _verdicts(self, views: list[Tensor]) -> list[Tensor]:
        with self._autocast(), parametrize.cached():
            return self.discriminator(views)

    def _train_discriminator(self, real: list[Tensor], generated: list[Tensor]) -> Tensor:
        self.discriminator.heads.requires_grad_(True).train()
        verdicts = self._verdicts([torch.cat([a, b.detach()]) for a, b in zip(real, generated, strict=True)])
        on_real, on_generated = zip(*(verdict.chunk(2) for verdict in verdicts), strict=True)
        loss = (self._adversarial(on_real, real=True) + self._adversarial(on_generated, real=False)) / 2
        _step(self.optimizers[1], loss)
        return loss

    def _adversarial(self, verdicts: Sequence[Tensor], real: bool) -> Tensor:
        return self.adversarial_loss([verdict.float() for verdict in verdicts], real, for_discriminator=not real)

    def _update_average(self) -> None:
        keep = min(self.averaging, self.state.iteration / (self.state.iteration + 9))
        averaged, current = ([*net.parameters(), *net.statistics()] for net in (self.averaged, self.network))
        get_ema_multi_avg_fn(keep)(averaged, current, None)


def _usable(weights: Mapping[str, float], crops: TrainingCrops, discriminator: Discriminator) -> dict[str, float]:
    """The terms in use. One that is unknown, or that has nothing to work on, is refused."""
    known = (*_PUBLISHED_TERMS, *_PAIR_TERMS, *_NUCLEUS_TERMS)
    if crops.restain is None and (crops.simulator is not None or crops.matched_share):
        raise GasError("The simulator and matched_share need `detector_weights`. Name them, or switch both off.")
    for name, weight in weights.items():
        if name not in known:
            raise unused(f"loss_weights#{name}", [f"loss_weights#{term}" for term in known])
        for terms, part, setting in (
            (_PAIR_TERMS, crops.simulator, "simulator"),
            (_NUCLEUS_TERMS, crops.restain, "detector_weights"),
            (("features",), discriminator.backbone, "discriminator#backbone"),
        ):
            if weight and name in terms and part is None:
                raise GasError(f"The loss {name!r} needs `{setting}`. Give that, or set loss_weights#{name} to 0.")
    return {name: weight for name, weight in weights.items() if weight}


def _accept_fewer_heads(heads: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """A checkpoint of format 1 has no head on the backbone's deepest map, so that one starts afresh."""

    def add_weights(_: nn.Module, saved: dict[str, Tensor], *__: object) -> None:
        saved.update(heads.state_dict() | saved)

    def add_parameters(_: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
        saved["param_groups"][0]["params"] = list(range(len(optimizer.param_groups[0]["params"])))

    heads.register_load_state_dict_pre_hook(add_weights)
    optimizer.register_load_state_dict_pre_hook(add_parameters)


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    # One wild batch can otherwise undo a whole run.
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], _MAX_GRADIENT_NORM, foreach=True)
    optimizer.step()
