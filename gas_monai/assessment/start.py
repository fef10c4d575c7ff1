"""Where a quality model's training starts from, and what its card says of how it learned."""

from typing import Any

from gas_monai.assessment.dataset import QualityData
from gas_monai.networks.adapter import QualityNetwork
from gas_monai.runtime.weights import Weights


class StartingPoint:
    """New adapters, or the trained ones in `weights`."""

    def __init__(self, weights: str | None = None) -> None:
        self._trained = Weights(weights, "gas_assessment") if weights else None
        self.card: dict[str, Any] = self._trained.card if self._trained else {}
        self.criteria: list[str] | None = self.card.get("network", {}).get("criteria")

    def load_into(self, network: QualityNetwork) -> QualityNetwork:
        return self._trained.load_into(network) if self._trained else network

    def facts(self, data: QualityData) -> dict[str, Any]:
        """Focus is measured, as the tile filter does, until people's grades teach the model their own notion of it."""
        is_taught = data.teaches_focus or self.card.get("focus") == "learned"
        facts = {"labels": data.labels, "focus": "learned" if is_taught else "measured"}
        return facts | ({"fine_tuned_from": self._trained.sha256} if self._trained else {})
