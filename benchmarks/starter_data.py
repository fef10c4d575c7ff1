"""Writes the manifest that the shipped generator and detectors were trained on: `DATA OUT.csv`."""

import csv
import sys
from pathlib import Path

# Training patients who validate instead. Seven of the frozen ones have numbered nuclei, and one of those is lymphoid.
VALIDATION_PATIENTS = {
    *("TCGA-69-7764", "TCGA-EJ-A46H", "TCGA-HC-7209", "TCGA-D3-A2JB", "TCGA-XM-A8RF", "TCGA-ZN-A9VW", "TCGA-S7-A7WO"),
    *("TCGA-KL-8339", "TCGA-AA-A01Q", "TCGA-18-3408", "TCGA-AY-A8YK"),
    *("TCGA-G9-6356", "TCGA-E2-A14V", "TCGA-DW-7838", "TCGA-A2-A04X", "TCGA-49-6743", "granular-cell-tumor"),
}
_SOUND_NOTES = ("", "microscope camera")  # the others mark slides that are soft or badly stained


def write_manifest(data: Path, output: Path) -> Path:
    rows = []
    for table in (data.absolute() / "tiles/tiles.csv", data.absolute() / "ffpe/ffpe.csv"):
        for row in csv.DictReader(table.read_text().splitlines()):
            if row.get("note", "") not in _SOUND_NOTES:
                continue
            mask = row.get("nuclei_mask") and table.parent / row["nuclei_mask"]
            numbered = mask and table.parent / "instances" / mask.name
            rows.append(
                {
                    "path": table.parent / row["path"],
                    "domain": row["domain"],
                    "patient_id": row["patient_id"],
                    "split": "val"
                    if row["split"] == "train" and row["patient_id"] in VALIDATION_PATIENTS
                    else row["split"],
                    "mpp": 0.5,
                    "nuclei_mask": numbered if numbered and numbered.is_file() else mask,
                }
            )
    with output.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return output


if __name__ == "__main__":
    write_manifest(*map(Path, sys.argv[1:]))
