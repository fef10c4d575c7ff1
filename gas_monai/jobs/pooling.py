"""Slides that a manifest gives as tile images: several rows with one `slide_id`."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gas_monai.errors import GasError
from gas_monai.slides.reader import is_plain_image
from gas_monai.tables.inputs import IMAGE_SUFFIXES
from gas_monai.tables.manifest import Entry


def pool_tiles(entries: Sequence[Entry]) -> list[Entry]:
    """One entry for each such slide, named by its id. Other entries stay as they are."""
    groups: defaultdict[object, list[Entry]] = defaultdict(list)
    for index, entry in enumerate(entries):
        is_image = entry.path and not entry.features and entry.path.suffix.lower() in IMAGE_SUFFIXES
        groups[(entry.slide_id, entry.domain) if is_image and entry.cells.get("slide_id") else index].append(entry)
    pools = {key: group for key, group in groups.items() if isinstance(key, tuple) and len(group) > 1}
    if not any(map(_are_plain, pools.values())):
        return list(entries)
    domains = Counter(key[0] for key in groups if isinstance(key, tuple))
    pooled = []
    for key, group in groups.items():
        if isinstance(key, tuple) and _are_plain(group):
            pooled.append(_pooled(group, has_ffpe_twin=domains[key[0]] > 1))
        else:
            pooled += group
    return pooled


def _are_plain(group: Sequence[Entry]) -> bool:
    return all(is_plain_image(entry.file) for entry in group)


def _pooled(group: Sequence[Entry], has_ffpe_twin: bool) -> Entry:
    first = min(group, key=lambda entry: entry.file)
    for column in ("case_id", "label", "cohort", "mpp"):
        if len(values := sorted({str(getattr(entry, column)) for entry in group})) > 1:
            raise GasError(
                f"The tiles of the slide {first.slide_id} have the {column} {values[0]!r} and {values[1]!r}. "
                "Give them one, or give each slide an id of its own."
            )
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.', "_", first.slide_id)[:150]
    suffix = "-ffpe" * (has_ffpe_twin and first.domain == "ffpe")
    return replace(first, tiles=tuple(sorted(entry.file for entry in group)), name=name + suffix)
