"""Whether to read, rescan or recut a slide, from the shares of its tissue that have each fault."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gas_monai.assessment.labels import FAULTS, FOCUS, FOLDS, ICE, OVERALL, STAINING
from gas_monai.errors import GasError

VERDICTS = ADEQUATE, RESCAN, RECUT = ("adequate", "rescan", "recut")
TOGETHER = "+"  # among the shares: the tissue with any fault that calls for a recut
_NAMES = {
    ICE: "Ice crystals",
    FOLDS: "Folds",
    STAINING: "Poor staining",
    FOCUS: "Blur",
    OVERALL: "Poor quality",
    TOGETHER: "Faults together",
}
_WORTH_NAMING = 0.005


def fault_name(criterion: str) -> str:
    return _NAMES.get(criterion, f"Poor {criterion.replace('_', ' ')}")


@dataclass(frozen=True)
class SlideVerdict:
    verdict: str
    reason: str
    severity: float  # the largest share, as a multiple of its limit


@dataclass(frozen=True)
class VerdictRules:
    """The share of tissue from which each fault calls for a new section or a new scan. A recut comes first.

    `recut_together` is for the tissue with any fault under `recut`, and for a criterion that neither names.
    """

    recut: Mapping[str, float] = field(default_factory=lambda: {ICE: 0.4, FOLDS: 0.15, STAINING: 0.4})
    rescan: Mapping[str, float] = field(default_factory=lambda: {FOCUS: 0.2})
    recut_together: float = 0.5

    def __post_init__(self) -> None:
        for name, limit in (*self.recut.items(), *self.rescan.items(), ("recut_together", self.recut_together)):
            if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 < limit <= 1:
                raise GasError(f"The verdict's limit for {name} is {limit!r}. Give a share above 0 and up to 1.")
        if both := sorted(self.recut.keys() & self.rescan.keys()):
            raise GasError(f"The verdict has {both[0]} under both recut and rescan. Keep one.")

    def for_criteria(self, criteria: Sequence[str]) -> "VerdictRules":
        """With a limit for each of a model's criteria, and no other."""
        if unknown := sorted({*self.recut, *self.rescan} - {*criteria, *FAULTS}):
            raise GasError(f"The verdict has a limit for {unknown[0]}, but the model judges {', '.join(criteria)}.")
        recut = {name: self.recut.get(name, self.recut_together) for name in criteria if name not in self.rescan}
        return replace(self, recut=recut, rescan={name: self.rescan[name] for name in criteria if name in self.rescan})

    @property
    def limits(self) -> dict[str, float]:
        return {**self.recut, **self.rescan, TOGETHER: self.recut_together}

    def __call__(self, shares: Mapping[str, float | None]) -> SlideVerdict:
        """`shares` has each criterion, with None where it cannot be judged, and TOGETHER."""
        known = {name: share for name, share in shares.items() if share is not None}
        excess = {name: share / self.limits[name] for name, share in known.items()}
        over = sorted((name for name in known if excess[name] >= 1), key=lambda n: (n in self.rescan, -excess[n]))
        verdict = ADEQUATE if not over else RESCAN if over[0] in self.rescan else RECUT
        if any(name in self.recut for name in over):
            over = [name for name in over if name != TOGETHER]
        seen = sorted((n for n in known if n != TOGETHER and known[n] >= _WORTH_NAMING), key=lambda n: -known[n])
        sentences = [f"{fault_name(n)} in {known[n]:.0%} of the tissue (limit {self.limits[n]:.0%})." for n in over]
        if lesser := ", ".join(f"{fault_name(n).lower()} {known[n]:.0%}" for n in seen if n not in over):
            sentences.append(f"{'Also' if over else 'Every fault is under its limit'}: {lesser}.")
        blind = [f"{name.capitalize()} cannot be judged at this scan's scale." for name in shares if name not in known]
        reason = " ".join([*(sentences or ["No fault was found."]), *blind])
        return SlideVerdict(verdict, reason, max(excess.values(), default=0))
