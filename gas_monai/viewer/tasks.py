"""What the three bundles do with a whole slide in the background. Conversions and verdicts outlive the server."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gas_monai.assessment.scorer import QualityScorer
from gas_monai.assessment.slide_scores import score_slide
from gas_monai.assessment.triage import Triage, triage
from gas_monai.assessment.verdict import fault_name
from gas_monai.files import read_record, write_json
from gas_monai.generation.job import ConvertJob, companions
from gas_monai.geometry import TileGrid
from gas_monai.jobs.tile_job import VERDICT_COLOURS
from gas_monai.progress import progress_bar
from gas_monai.slides.maps import Annotation, feature_collection
from gas_monai.stats.change import FLAG_THRESHOLD
from gas_monai.support.classify_job import describe_prediction
from gas_monai.tables.inputs import entry_for
from gas_monai.viewer.analysis import Analysis, refuse_generated
from gas_monai.viewer.jobs import Job, Lane
from gas_monai.viewer.library import Library, SlideFile
from gas_monai.viewer.refusals import NotFound

MAX_CONVERTED_BYTES = 20 * 10**9


class Tasks:
    def __init__(self, library: Library, analysis: Analysis, folder: Path) -> None:
        self._library, self._analysis, self._folder, self._jobs = library, analysis, folder, analysis.jobs
        self._work = {
            "verdict": self._verdict,
            "convert": self._convert,
            "tissue": self._tissue,
            "quality": self._quality,
            "attention": self._attention,
        }

    def converted_path(self, file: SlideFile) -> Path:
        name = f"{self._library.result_key(file)}-{self._analysis.weights[:16]}{self._analysis.converter.edits}"
        return self._folder / "converted" / name / "synthetic.tiff"

    def _verdict_path(self, file: SlideFile, scorer: QualityScorer) -> Path:
        model = hashlib.sha256(repr((scorer.weights_sha256, scorer.edits, scorer.rules)).encode()).hexdigest()[:16]
        return self._folder / "verdicts" / f"{self._library.result_key(file)}-{model}.json"

    def _key(self, file: SlideFile, task: str) -> tuple[str, str]:
        return self._library.result_key(file), task

    def _job(self, file: SlideFile, task: str) -> Job | None:
        job = self._jobs.get(self._key(file, task))
        if job and job.state != "done":
            return job
        if task == "convert":
            output = self.converted_path(file)  # newer ones may have pushed it out
            return Job(state="done") if output.is_file() and companions(output)[0].is_file() else None
        if task == "verdict" and (scorer := self._analysis.scorer.loaded):
            stored = read_record(self._verdict_path(file, scorer))
            return Job(state="done", result=stored) if stored else None
        return job

    def progress(self, file: SlideFile, task: str) -> dict[str, Any]:
        return self._jobs.progress(self._job(file, task))

    def outcome(self, file: SlideFile, task: str) -> dict[str, Any]:
        """The progress, with the result once there is one."""
        progress = self._jobs.progress(job := self._job(file, task))
        if job is None or progress["state"] != "done":
            return progress
        if task != "convert":
            return progress | {"result": job.result}
        change_map = json.loads(companions(self.converted_path(file))[2].read_bytes())
        return progress | {"result": {"tiles": change_map, "flag_at": FLAG_THRESHOLD}}

    def start(self, file: SlideFile, task: str, lane: Lane | None = None, rank: float = 0) -> None:
        if task not in self._work or (task == "attention" and not self._analysis.classifier):
            raise NotFound("There is no such task. A prediction needs `gas serve --classifier`.")
        if task in ("convert", "attention", "verdict"):
            refuse_generated(file)
        if self.progress(file, task)["state"] != "done":
            lane = lane or (Lane.VERDICT if task == "verdict" else Lane.ASKED)
            needs = self._analysis.scorer.start() if task in ("verdict", "quality") else None
            self._jobs.start(self._key(file, task), Job(lambda: self._work[task](file), lane, needs, rank))

    def cancel(self, file: SlideFile, task: str) -> None:
        self._jobs.cancel(self._key(file, task))

    def _verdict(self, file: SlideFile) -> None:
        path = self._verdict_path(file, scorer := self._analysis.scorer())
        if not read_record(path):
            write_json(path, asdict(triage(scorer, self._analysis.tiling(file))))

    def _convert(self, file: SlideFile) -> None:
        output, stored = self.converted_path(file), 0
        with suppress(FileNotFoundError):  # another lane's conversion is finishing
            others = (folder for folder in output.parents[1].glob("*") if folder != output.parent)
            for folder in sorted(others, key=lambda folder: -folder.stat().st_mtime):
                stored += sum(path.stat().st_size for path in folder.iterdir())
                if stored > MAX_CONVERTED_BYTES:
                    shutil.rmtree(folder)
        ConvertJob(self._analysis.converter, output)(entry_for(file.path, file.mpp))

    def _tissue(self, file: SlideFile) -> dict[str, Any]:
        tiling, annotations = self._analysis.tiling(file), []
        with progress_bar(file.name, len(tiling.regions)) as advance:
            for tile in tiling:
                annotations.append(Annotation(tile.region, tile.verdict, VERDICT_COLOURS[tile.verdict]))
                advance(1)
        return _overlay(tiling.grid, annotations, tissue_mm2=tiling.tissue.area_mm2)

    def _quality(self, file: SlideFile) -> dict[str, Any]:
        scorer = self._analysis.scorer()
        tiling = scorer.tiler(self._analysis.tiling(file))
        scores = score_slide(scorer, tiling, tiling.regions)
        summary = scores.summary()
        whole = Triage(summary["verdict"], summary["reason"], len(tiling.regions), len(tiling.regions), is_close=False)
        write_json(self._verdict_path(file, scorer), asdict(whole))  # in place of one from a sample
        faults = [
            {
                "criterion": criterion,
                "name": fault_name(criterion),
                "colour": scores.colour(criterion),
                "share": summary["fault_share"][criterion],
                "mm2": summary["fault_mm2"][criterion],
                "outlines": feature_collection(tiling.grid, scores.outlines(criterion)),
            }
            for criterion in scorer.criteria
        ]
        return _overlay(tiling.grid, scores.annotations(), faults=faults, **summary)

    def _attention(self, file: SlideFile) -> dict[str, Any]:
        classifier = self._analysis.classifier
        assert classifier
        attended, bag = classifier(self._analysis.tiling(file), converted=True)
        prediction = describe_prediction(attended.prediction, bag)
        return _overlay(attended.grid, attended.annotations(), prediction=prediction)


def _overlay(grid: TileGrid, annotations: Iterable[Annotation], **more: Any) -> dict[str, Any]:
    return {"tiles": feature_collection(grid, annotations), **more}
