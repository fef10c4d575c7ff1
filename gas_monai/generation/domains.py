"""The frozen and FFPE images that a generator trains on or is judged by."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gas_monai.data.sampling import spread
from gas_monai.errors import GasError
from gas_monai.tables.inputs import find_manifest, hold_out_patients, list_inputs
from gas_monai.tables.manifest import Entry, settled

_LABEL_SHARE_GAP = 0.15

log = logging.getLogger(__name__)


def read_domains(dataset: Path | str, mpp: float | None = None, ffpe: Path | str | None = None) -> list[Entry]:
    """Entries with a domain, from a manifest or from folders named `trainA`, `trainB`, `valA`, ..., `testB`.

    With `ffpe`, that holds the FFPE images and `dataset` the frozen ones.
    """
    if ffpe is not None:
        sides = (("frozen", dataset), ("ffpe", ffpe))
        return settled(
            [replace(e, domain=name) for name, side in sides for e in list_inputs(side, mpp) if e.domain in ("", name)]
        )
    dataset = Path(dataset)
    if manifest := find_manifest(dataset):
        entries = list_inputs(manifest, mpp)
        if unnamed := [entry for entry in entries if not entry.domain]:
            raise GasError(f"{manifest}: {unnamed[0].slide_id} has no domain. Fill in `domain` with frozen or ffpe.")
        return entries
    folders = {folder.name.casefold(): folder for folder in dataset.iterdir() if folder.is_dir()}
    entries = [
        replace(entry, domain=domain, split=split, case_id=f"{split}{letter}/{entry.case_id}")
        for split in ("train", "val", "test")
        for letter, domain in (("a", "frozen"), ("b", "ffpe"))
        if split + letter in folders
        for entry in list_inputs(folders[split + letter], mpp)
    ]
    if not entries:
        raise GasError(f"{dataset}: has neither a manifest nor trainA/ (frozen) and trainB/ (FFPE) folders.")
    return entries


def in_domain(entries: Sequence[Entry], domain: str, purpose: str) -> list[Entry]:
    if chosen := [entry for entry in entries if entry.domain == domain]:
        return chosen
    raise GasError(f"There are no {domain} images {purpose}. Check the `domain` and `split` columns, or the folders.")


class TrainingDomains:
    """Training and validation entries. Test rows are never opened. Without a `dataset_dir` it is empty."""

    def __init__(
        self, dataset_dir: str | None, mpp: float | None = None, validation_share: float = 0.2, seed: int = 0
    ) -> None:
        if dataset_dir is None:  # MONAI may inspect the bundle without data
            self.frozen = self.ffpe = self.validation = self.reference = self.ffpe_validation = list[Entry]()
            return
        entries = read_domains(dataset_dir, mpp)
        training = [entry for entry in entries if entry.split not in ("val", "test")]
        validation = [entry for entry in entries if entry.split == "val" and entry.domain == "frozen"]
        if not validation:
            _, validation = hold_out_patients(in_domain(training, "frozen", "to train on"), validation_share, seed)
            held_out = {entry.case_id for entry in validation}
            training = [entry for entry in training if entry.case_id not in held_out]
        self.frozen = in_domain(training, "frozen", "to train on")
        self.ffpe = in_domain(training, "ffpe", "to train on")
        if not validation:
            log.warning("No frozen patient can be held out, so the checkpoint is chosen on the training images.")
        self.validation = validation or self.frozen
        self.reference = [entry for entry in entries if entry.domain == "ffpe" and entry.split != "test"]
        self.ffpe_validation = [entry for entry in self.reference if entry.split == "val"] or spread(self.reference, 24)
        if warning := label_mix_warning(self.frozen, self.ffpe):
            log.warning(warning)

    @property
    def training(self) -> list[Entry]:
        return self.frozen + self.ffpe

    @property
    def chosen_on(self) -> list[Entry]:
        """Every row that has a say in which epoch is kept."""
        return self.validation + self.reference


def label_mix_warning(frozen: Sequence[Entry], ffpe: Sequence[Entry]) -> str | None:
    counts = [Counter(entry.label for entry in entries if entry.label) for entries in (frozen, ffpe)]
    if not all(counts):
        return None
    shares = {label: [count[label] / count.total() for count in counts] for label in sorted(counts[0] | counts[1])}
    gaps = [
        f"{label} is {a:.0%} of frozen and {b:.0%} of FFPE"
        for label, (a, b) in shares.items()
        if abs(a - b) > _LABEL_SHARE_GAP
    ]
    if not gaps:
        return None
    return (
        f"The two domains differ in their mix of labels: {'; '.join(gaps)}. A GAN learns to close that gap by "
        "inventing or erasing disease. Balance the labels before you trust these weights."
    )
