"""Writes the manifest that the shipped quality model was trained, validated and tested on: `DATA FOLDER`.

`quality_labels.csv` is model-labelled: a vision-language model graded each frozen image before any quality model was
trained, and left a cell empty where it was unsure. Its `x` and `y` are the corners of slides' tiles at 0.5 µm/px.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.starter_data import VALIDATION_PATIENTS
from gas_monai.geometry import TILE_PX, Region
from gas_monai.slides.reader import open_slide
from gas_monai.slides.writer import save_png

Row = dict[str, object]
CRITERIA = ("ice_crystals", "folds", "staining", "focus")
_SLIDE_MPP = {"TCGA-CR-7395-01A-01-TS1": 1.0, "breast-pink-glass": 0.69}
_BRAIN_SPLITS = {"trainA": "val", "testA": "test"}
# What the notes of data/ffpe say of a whole slide. The rest of FFPE counts as good.
_NOTED = {
    "faded": {"staining": "poor"},
    "hardly any eosin": {"staining": "poor"},
    "overstained": {"staining": "", "folds": "good"},
    "hazy": {"staining": "", "focus": ""},
    "soft": {"focus": ""},
}


def _read(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def _listed(data: Path) -> Iterator[Row]:
    for table in (data / "tiles/tiles.csv", data / "ffpe/ffpe.csv"):
        for row in _read(table):
            validates = row["split"] == "train" and row["patient_id"] in VALIDATION_PATIENTS
            yield {
                "path": table.parent / row["path"],
                "domain": row["domain"],
                "patient_id": row["patient_id"],
                "split": "val" if validates else row["split"],
                "cohort": table.parent.name,
                **dict.fromkeys(CRITERIA, "good"),
                **_NOTED.get(row.get("note", ""), {}),
            }


def _cut(slide: Path, x: int, y: int, folder: Path) -> tuple[Path, float]:
    """A tile at its scan's own scale, by which focus is judged."""
    mpp, path = _SLIDE_MPP[slide.stem], folder / f"{slide.stem}-{x}-{y}.png"
    if not path.exists():
        with open_slide(slide, mpp) as opened:
            region = Region(x, y, TILE_PX, TILE_PX).clipped(opened.bounds())
            save_png(path, opened.read(opened.grid().level0(region), mpp))
    return path, mpp


def write_manifest(data: Path, folder: Path) -> Path:
    data, folder = data.absolute(), folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    rows = {row["path"]: {**row, "mpp": 0.5} for row in _listed(data)}
    for labelled in _read(Path(__file__).with_name("quality_labels.csv")):
        source = path = data / labelled["path"]
        row: Row = {"domain": "frozen", "mpp": 0.5}
        if labelled["x"]:
            path, row["mpp"] = _cut(source, int(labelled["x"]), int(labelled["y"]), folder)
            row |= {"patient_id": source.stem, "split": "test", "cohort": source.stem}
        elif split := _BRAIN_SPLITS.get(source.parent.name):
            row |= {"patient_id": f"brain-{source.parent.name}", "split": split, "cohort": "brain-tiles"}
        rows[path] = {"path": path, **row, **rows.get(path, {}), **{name: labelled[name] for name in CRITERIA}}
    with (output := folder / "quality.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["slide_id", *next(iter(rows.values()))])
        writer.writeheader()
        writer.writerows({"slide_id": f"{path.parent.name}-{path.stem}", **row} for path, row in rows.items())
    return output


if __name__ == "__main__":
    write_manifest(*map(Path, sys.argv[1:]))
