"""Contrastive unpaired training. MONAI's two GAN trainers assume latent noise or paired images."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import Trainer
from monai.inferers import Inferer
from monai.losses import PatchAdversarialLoss
from torch import Tensor
from torch.nn.utils import parametrize

from gas_monai.generation.crops import UnpairedCrops
from gas_monai.losses.faithfulness import FAITHFULNESS_TERMS, mask_loss
from gas_monai.losses.patchnce import PatchNCELoss
from gas_monai.networks.discriminator import Discriminator
from gas_monai.networks.encoders import embed_text, to_tensor
from gas_monai.networks.generator import Generator
from gas_monai.runtime.devices import autocast
from gas_monai.runtime.weights import Weights
from gas_monai.training import distributed
from gas_monai.training.handlers import LinearDecay

_MAX_GRADIENT_NORM = 5.0
_STATISTICS_MOMENTUM = 0.005


class StartingPoint:
    """A new generator with its style text embedded, or trained weights to fine-tune, which bring their own."""

    def __init__(self, network: Generator, weights: str | None, text_encoder: str, style_text: str) -> None:
        if weights:
            trained = Weights(weights, "gas_generation")
            self.network = trained.load_into(network)
            self.facts = {key: trained.card.get(key) for key in ("text_encoder", "style_text")}
            self.facts["fine_tuned_from"] = trained.sha256
            return
        embedding = embed_text(text_encoder, style_text)
        fits = len(embedding) == len(network.text_embedding)
        self.network = network if fits else Generator(**{**network.config, "embedding_width": len(embedding)})  # type: ignore[arg-type]
        self.network.text_embedding.copy_(embedding)
        self.facts = {"text_encoder": text_encoder, "style_text": style_text}


class ContrastiveGanTrainer(Trainer):
    """`loss_weights` has a weight for `adversarial`, `nce`, `identity_nce`, `masks` and each faithfulness term."""

    def __init__(
        self,
        device: torch.device,
        max_epochs: int,
        train_data_loader: UnpairedCrops,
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
        self.network, self.discriminator, self.contrastive_loss = (
            module.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
            for module in (network, discriminator, contrastive_loss)
        )
        for layer in network.normed_layers():
            layer.crops_per_slide = train_data_loader.crops_per_slide
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self.inferer, self.loss_weights = inferer, loss_weights
        self.averaging, self.flip_equivariance = averaging, flip_equivariance
        self._autocast = partial(autocast, device, precision)
        self.adversarial_loss = PatchAdversarialLoss(criterion="least_squares", no_activation_leastsq=True)
        self.optimizers = [
            torch.optim.Adam(parameters, betas=(0.5, 0.999), fused=True)
            for parameters in (
                [*network.parameters(), *contrastive_loss.parameters()],
                discriminator.heads.parameters(),
            )
        ]
        for optimizer, rate in zip(self.optimizers, (learning_rate, discriminator_learning_rate), strict=True):
            LinearDecay(optimizer, rate, share=0.5).attach(self)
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
        distributed.average([*self.network.buffers(), *self.averaged.buffers()])

    def _iteration(self, engine: Trainer, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        frozen, ffpe = (to_tensor(torch.as_tensor(batch[key]).to(self.state.device)) for key in ("frozen", "ffpe"))
        generated, contrastive = self._translate(frozen, remember_statistics=True)
        with self._autocast():
            generated_views = self.discriminator.views(generated)
            real_views = self.discriminator.views(ffpe)
        discriminator_loss = self._train_discriminator(real_views, generated_views)

        self.discriminator.heads.requires_grad_(False).eval()
        with self._autocast():
            verdicts = self.discriminator(generated_views)
        terms = {"adversarial": self._adversarial(verdicts, real=True), "nce": contrastive}
        if self.loss_weights.get("identity_nce"):
            terms["identity_nce"] = self._translate(ffpe)[1]
        terms |= {
            name: term(frozen, generated) for name, term in FAITHFULNESS_TERMS.items() if self.loss_weights.get(name)
        }
        if self.loss_weights.get("masks"):
            terms["masks"] = mask_loss(torch.as_tensor(batch["nuclei"]).to(self.state.device), generated)
        total = torch.stack([self.loss_weights[name] * value for name, value in terms.items()]).sum()
        _step(self.optimizers[0], total)
        self._update_average()
        return {"loss": total, "loss_discriminator": discriminator_loss} | {
            f"loss_{name}": v for name, v in terms.items()
        }

    def _translate(self, image: Tensor, remember_statistics: bool = False) -> tuple[Tensor, Tensor]:
        """The generated image, never mirrored, and its PatchNCE loss.

        With flip-equivariance the generator sometimes sees the mirror image, and its output's maps are flipped back
        before they meet those of the unmirrored input.
        """
        network = self.network
        mirrored = self.flip_equivariance and bool(torch.rand(()) < 0.5)
        with self._autocast():
            style = network.style_mlp(network.text_embedding)
            seen = image.flip(3) if mirrored else image
            maps = network.encode(seen, style)
            output = seen + network.decode(maps, style)
            if remember_statistics:
                for layer in network.normed_layers():
                    layer.absorb_measured(max(_STATISTICS_MOMENTUM, 1 / (self.state.iteration + 1)))
            output_maps = network.contrastive_maps(network.encode(output, style))
            if mirrored:
                with torch.no_grad():
                    maps = network.encode(image, style)
                output, output_maps = output.flip(3), [output_map.flip(3) for output_map in output_maps]
            return output, self.contrastive_loss(network.contrastive_maps(maps), output_maps)

    def _train_discriminator(self, real: list[Tensor], generated: list[Tensor]) -> Tensor:
        self.discriminator.heads.requires_grad_(True).train()
        with self._autocast(), parametrize.cached():
            verdicts = self.discriminator([torch.cat([a, b.detach()]) for a, b in zip(real, generated, strict=True)])
        on_real, on_generated = zip(*(verdict.chunk(2) for verdict in verdicts), strict=True)
        loss = (self._adversarial(on_real, real=True) + self._adversarial(on_generated, real=False)) / 2
        _step(self.optimizers[1], loss)
        return loss

    def _adversarial(self, verdicts: Sequence[Tensor], real: bool) -> Tensor:
        return self.adversarial_loss([verdict.float() for verdict in verdicts], real, for_discriminator=not real)

    @torch.no_grad()
    def _update_average(self) -> None:
        keep = min(self.averaging, self.state.iteration / (self.state.iteration + 9))
        torch._foreach_lerp_(
            [*self.averaged.parameters(), *self.averaged.buffers()],
            [*self.network.parameters(), *self.network.buffers()],
            1 - keep,
        )


def _step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    # One wild batch can otherwise undo a whole run.
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], _MAX_GRADIENT_NORM, foreach=True)
    optimizer.step()
