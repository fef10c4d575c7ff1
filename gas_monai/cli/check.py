"""`gas check`: counts what is in a manifest, and finds what would stop a later command. It reads no slide's pixels."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gas_monai.errors import GasError, MissingScaleError
from gas_monai.geometry import WORKING_MPP, own_or_given
from gas_monai.parallel import thread_map
from gas_monai.tables.folds import require_whole_folds
from gas_monai.tables.inputs import BAG_SUFFIXES
from gas_monai.tables.manifest import Entry, read_manifest, stem

_MOST_SHOWN = 10

log = logging.getLogger(__name__)


def check(manifest: Path, mpp: float | None = None) -> None:
    entries = read_manifest(manifest)
    _count(entries)
    for warning in _warnings(entries):
        log.warning(warning)
    problems = [*_repeats(entries), *_unusable_files(entries, mpp)]
    try:
        require_whole_folds([entry for entry in entries if entry.split != "test"])
    except GasError as error:
        problems.append(str(error))
    if len(problems) == 1:
        raise GasError(f"{manifest}: {problems[0]}")
    for problem in problems[:_MOST_SHOWN]:
        log.error(problem)
    if problems:
        raise GasError(f"{manifest}: has {len(problems)} problems. Mend them and check it again.")


def _count(entries: Sequence[Entry]) -> None:
    slides, patients = ({getattr(entry, column) for entry in entries} for column in ("slide_id", "case_id"))
    log.info("%d slides, %d patients, %d rows", len(slides), len(patients), len(entries))
    for column in ("label", "domain", "split", "fold", "cohort"):
        counts = Counter(getattr(entry, column) for entry in entries)
        if any(counts):
            listed = ", ".join(f"{value or '(empty)'} {count}" for value, count in sorted(counts.items()))
            log.info("%s: %s", column, listed)


def _warnings(entries: Sequence[Entry]) -> Iterator[str]:
    """What stops only some commands."""
    labels = {entry.label for entry in entries} - {""}
    if labels and (unlabelled := [entry for entry in entries if not entry.label]):
        yield f"{len(unlabelled)} rows, such as {unlabelled[0].slide_id}, lack the label that a classifier needs."
    if len(labels) == 1:
        yield "There is only one label, and a classifier needs two."
    for column in ("split", "fold", "cohort"):
        present = {(getattr(entry, column), entry.label) for entry in entries}
        for part in sorted({part for part, _ in present} - {""}):
            if absent := sorted(label for label in labels if (part, label) not in present):
                yield f"{column} {part} has no {' or '.join(absent)} slide."
    if not entries[0].stated("case_id"):
        yield "There is no case_id column, so each slide counts as a patient of its own."


def _repeats(entries: Sequence[Entry]) -> Iterator[str]:
    files = Counter(entry.features or entry.path for entry in entries)
    if repeated := [file for file, count in files.items() if file and count > 1]:
        yield f"lists {repeated[0]} more than once. Keep one row."
        return
    if any(entry.path and entry.cells.get("slide_id") for entry in entries):
        from gas_monai.jobs.pooling import pool_tiles

        try:
            entries = pool_tiles(entries)
        except GasError as error:
            log.warning("%s Until then they make no bag.", error)
            return
    for (slide, _), count in Counter((entry.slide_id, entry.domain) for entry in entries).items():
        if count > 1:
            yield f"{count} rows have the slide id {slide}. Give each slide a `slide_id` and a file name of its own."
    names = Counter((e.name or stem(e.path)).casefold() for e in entries if e.path and e.domain != "generated")
    if shared := [name for name, count in names.items() if count > 1]:
        log.warning("Several files are named %s, so their results cannot go into one folder.", shared[0])


def _unusable_files(entries: Sequence[Entry], mpp: float | None) -> Iterator[str]:
    files = [file for entry in entries for file in (entry.path, entry.features, entry.nuclei_mask) if file]
    if missing := [file for file in files if not file.is_file()]:
        yield f"{len(missing)} files are missing, such as {missing[0]}. Paths are relative to the manifest."
    images = [e for e in entries if e.path and e.path.is_file() and e.path.suffix.lower() not in BAG_SUFFIXES]
    outcomes = list(thread_map(lambda entry: _opening_fault(entry, own_or_given(entry.mpp, mpp)), images))
    if tiles := outcomes.count(""):
        log.warning("%d tile images state no scale. Training takes them for 0.5 µm/px; all else needs `mpp`.", tiles)
    yield from filter(None, outcomes)


def _opening_fault(entry: Entry, mpp: float | None) -> str | None:
    """Empty for a tile image that lacks only a scale."""
    from gas_monai.slides.reader import open_slide

    for tile_mpp, outcome in ((None, None), (WORKING_MPP, "")):
        try:
            with open_slide(entry.file, mpp, tile_mpp) as slide:
                slide.grid()
            return outcome
        except MissingScaleError:
            continue
        except GasError as error:
            return str(error)
    return f"{entry.file}: states no believable scale. Give its µm/px in an `mpp` column, or with --mpp."
