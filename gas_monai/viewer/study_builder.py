"""`gas study`: samples the patches of a blinded reader study into the viewer's database."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, groupby, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from gas_monai.api import load_converter
from gas_monai.errors import GasError
from gas_monai.generation.domains import in_domain, read_domains
from gas_monai.geometry import WORKING_MPP, Region
from gas_monai.slides.filters import Verdict
from gas_monai.slides.tiling import Tiler
from gas_monai.slides.writer import encode_png
from gas_monai.tables.manifest import Entry
from gas_monai.viewer.contents import content_key
from gas_monai.viewer.database import Database, now
from gas_monai.viewer.studies import GENERATED

_MAX_PATCHES = 1000

log = logging.getLogger(__name__)


def build_study(
    manifest: Path,
    output: Path,
    name: str | None = None,
    patches: int = 100,
    patch_px: int = 512,
    seed: int = 0,
    mpp: float | None = None,
    **settings: Any,
) -> int:
    """Draws from the test split, where there is one. No place on a slide is shown twice. Returns the study's id."""
    if not (1 <= patches <= _MAX_PATCHES and 64 <= patch_px <= 1024):
        raise GasError(f"--patches runs from 1 to {_MAX_PATCHES}, and --patch-px from 64 to 1024.")
    name, entries = name or manifest.stem, read_domains(manifest, mpp)
    entries = [entry for entry in entries if entry.split == "test"] or entries
    output.mkdir(parents=True, exist_ok=True)
    database = Database(output)
    if database.query("SELECT 1 FROM studies WHERE name = ?", name):
        raise GasError(f"{output}: already has a study named {name!r}. Choose another with --name.")
    converter, rng = load_converter(**settings), np.random.default_rng(seed)
    converter.require_working_scale("A study")
    tiler = replace(converter.tiler, tile_px=patch_px, min_coverage=0.75)
    roles = {"frozen": [("ffpe", GENERATED), ("frozen", GENERATED), ("frozen", "frozen")], "ffpe": [("ffpe", "ffpe")]}
    rows, converted = [], set()
    for domain, kinds in roles.items():
        places = _sample_places(in_domain(entries, domain, "to sample from"), tiler, patches * len(kinds), rng)
        # Kinds alternate within each slide, so that no slide's look goes with one answer.
        for entry, group in groupby(enumerate(places), key=lambda item: item[1][0]):
            with tiler.open(entry.file, entry.mpp, WORKING_MPP) as slide:
                conversion = converter.open(slide) if domain == "frozen" else None
                converted |= {content_key(entry.file)} if conversion else set()
                for index, (_, region) in group:
                    part, kind = kinds[index % len(kinds)]
                    pixels = conversion.read(region) if conversion and kind == GENERATED else slide.read(region)
                    box = slide.grid().level0(region)
                    rows.append((part, kind, entry.file.name, box.x, box.y, encode_png(pixels)))
    with database.transaction() as connection:
        header = name, secrets.token_hex(16), seed, converter.name, now()
        study = connection.execute("INSERT INTO studies VALUES (NULL, ?, ?, ?, ?, ?)", header).lastrowid
        connection.executemany(
            "INSERT INTO patches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", ((study, *row) for row in rows)
        )
        connection.executemany("INSERT INTO study_slides VALUES (?, ?)", ((study, slide) for slide in converted))
    log.info("The study %r has %d patches. Readers find it under Studies in `gas serve %s`.", name, len(rows), output)
    return int(study or 0)


def _sample_places(
    entries: Sequence[Entry], tiler: Tiler, count: int, rng: np.random.Generator
) -> list[tuple[Entry, Region]]:
    """Whole, kept patches, shared out as evenly among the slides as they allow, and grouped by slide."""
    chosen = [entries[index] for index in rng.permutation(len(entries)).tolist()]
    for quota in (-(-count // len(chosen)), count):
        offers = []
        for number, entry in enumerate(chosen):
            with tiler.open(entry.file, entry.mpp, WORKING_MPP) as slide:
                tiling = tiler(slide)
                whole = [region for region in tiling.regions if region.area == tiler.tile_px**2]
                tiles = (tiling.read(whole[index]) for index in rng.permutation(len(whole)))
                offers.append(
                    [(number, tile.region) for tile in islice((t for t in tiles if t.verdict is Verdict.KEPT), quota)]
                )
            if sum(map(len, offers)) >= count and quota == 1:
                break
        in_turn = [place for place in chain.from_iterable(zip_longest(*offers)) if place]
        if len(in_turn) >= count:
            return [(chosen[number], region) for number, region in sorted(in_turn[:count], key=lambda place: place[0])]
    raise GasError(
        f"The {entries[0].domain} images hold {len(in_turn)} patches of {tiler.tile_px} px, but {count} are needed. "
        "Add slides, or lower --patches or --patch-px."
    )
