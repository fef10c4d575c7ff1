"""`gas check`: validates a manifest and counts what is in it, without opening a slide."""

import logging
from collections import Counter
from pathlib import Path

from gas_monai.errors import GasError
from gas_monai.tables.manifest import read_manifest

log = logging.getLogger(__name__)


def check(manifest: Path) -> None:
    entries = read_manifest(manifest)
    log.info(
        "%d slides, %d patients, %d rows",
        len({e.slide_id for e in entries}),
        len({e.case_id for e in entries}),
        len(entries),
    )
    for column in ("label", "domain", "split", "fold", "cohort"):
        counts = Counter(getattr(entry, column) for entry in entries)
        if any(counts):
            log.info(
                "%s: %s", column, ", ".join(f"{value or '(empty)'} {count}" for value, count in sorted(counts.items()))
            )
    labels = {entry.label for entry in entries} - {""}
    for column in ("split", "fold"):
        present = {(getattr(entry, column), entry.label) for entry in entries}
        for part in sorted({part for part, _ in present} - {""}):
            if absent := sorted(label for label in labels if (part, label) not in present):
                log.warning("%s %s has no %s slide.", column, part, " or ".join(absent))
    if not any(key in entries[0].cells for key in ("case_id", "patient_id")):
        log.warning("There is no case_id column, so each slide counts as a patient of its own.")
    files = Counter((entry.features or entry.path, entry.domain) for entry in entries)
    if repeated := [file for (file, _), count in files.items() if file and count > 1]:
        raise GasError(f"{manifest}: lists {repeated[0]} more than once. Keep one row.")
    if missing := [
        f for entry in entries for f in (entry.path, entry.features, entry.nuclei_mask) if f and not f.is_file()
    ]:
        raise GasError(
            f"{manifest}: {len(missing)} files are missing, such as {missing[0]}. Paths are relative to the manifest."
        )
