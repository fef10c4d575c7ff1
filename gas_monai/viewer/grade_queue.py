"""Which tile a grader sees next: the one that the quality model is least certain of."""

import json
import logging
import sqlite3
from typing import Any

import numpy as np

from gas_monai.assessment.labels import FOCUS
from gas_monai.assessment.scorer import COARSE, POOR_BELOW, QualityScorer
from gas_monai.assessment.slide_scores import score_slide
from gas_monai.data.sampling import spread_over_slide
from gas_monai.errors import GasError
from gas_monai.files import write_bytes
from gas_monai.geometry import Region
from gas_monai.slides.writer import encode_png
from gas_monai.viewer.analysis import Analysis
from gas_monai.viewer.grades import Grades
from gas_monai.viewer.jobs import Job, Lane
from gas_monai.viewer.library import Library, SlideFile
from gas_monai.viewer.readers import Visitor
from gas_monai.viewer.worklist import case_of

_TILES_A_SLIDE = 48
_SLIDES_A_JOB = 16
_JOB = "grade"

log = logging.getLogger(__name__)


class GradeQueue:
    """Slides are searched in the background, and their tiles join the queue as each is done."""

    def __init__(self, grades: Grades, library: Library, analysis: Analysis) -> None:
        self._grades, self._library, self._analysis = grades, library, analysis
        self._tried: set[SlideFile] = set()
        self._slides: dict[str, SlideFile] = {}

    def search(self) -> None:
        """Only scans are graded: a generated slide would teach the model nothing about cutting."""
        ready = (f for f in self._library.scan() if not f.is_generated and self._library.facts(f)["state"] == "ready")
        self._slides = {self._library.result_key(file): file for file in ready}
        self._search_on()

    def _search_on(self) -> None:
        """A few slides at a time, while somebody grades, so that a large folder does not hold up conversions."""
        if set(self._slides.values()) - self._tried:
            self._analysis.jobs.start(_JOB, Job(self._search, Lane.UNASKED, self._analysis.scorer.start()))

    def _search(self) -> None:
        scorer = self._analysis.scorer()
        known = self._grades.database.query("SELECT DISTINCT slide FROM tiles WHERE weights = ?", scorer.weights_sha256)
        self._tried |= {self._slides[row["slide"]] for row in known if row["slide"] in self._slides}
        for waiting in [(key, file) for key, file in self._slides.items() if file not in self._tried][:_SLIDES_A_JOB]:
            try:
                self._add_tiles(scorer, *waiting)
            except (GasError, OSError) as error:
                log.warning("No tile to grade: %s", self._library.public(error))
            self._tried.add(waiting[1])

    def _add_tiles(self, scorer: QualityScorer, key: str, file: SlideFile) -> None:
        tiling = scorer.tiler(self._library.open(file))
        full = [region for region in tiling.regions if tiling.tissue_share(region) > 0.3] or tiling.regions
        scores = score_slide(scorer, tiling, spread_over_slide(full, _TILES_A_SLIDE))
        is_enlarged = max(tiling.slide.mpp) > COARSE * tiling.grid.mpp  # and so looks soft, whatever its focus
        criteria = [name for name in scorer.criteria if not (name == FOCUS and is_enlarged)]
        if not criteria:
            return
        certainty = np.abs(scores.scores[:, [scorer.criteria.index(name) for name in criteria]] - POOR_BELOW).min(1)
        facts = tiling.grid.tile_px, tiling.grid.mpp, file.name, case_of(file.name), json.dumps(criteria)
        rows = [
            (key, r.x, r.y, *facts, scorer.weights_sha256, c)
            for r, c in zip(scores.regions, certainty.tolist(), strict=True)
        ]
        with self._grades.database.transaction() as connection:
            connection.executemany(
                "INSERT INTO tiles VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET weights = excluded.weights, certainty = excluded.certainty",
                rows,
            )

    def state(self, visitor: Visitor) -> dict[str, Any]:
        """The tile to grade, which is one that this grader has begun or taken back if there is any."""
        if not ((job := self._analysis.jobs.get(_JOB)) and job.state == "failed"):
            self._search_on()
        search = self._analysis.jobs.progress(self._analysis.jobs.get(_JOB))  # first, or its last tiles could be missed
        own = self._grades.own(visitor)
        done = [row for row in own if row["is_done"]]
        begun = next((row for row in own if not row["is_done"]), None)
        tile = self._tile(begun["tile"]) if begun else self._least_certain({row["tile"] for row in done})
        return {
            "tile": tile and {"id": tile["id"], "mpp": tile["mpp"], "criteria": json.loads(tile["criteria"])},
            "grades": json.loads(begun["grades"]) if begun else {},
            "previous": done[0]["tile"] if done else None,
            "graded": sum(row["grades"] != "{}" for row in done),
            "search": search,
        }

    def _tile(self, identifier: int) -> sqlite3.Row:
        return self._grades.database.query("SELECT * FROM tiles WHERE id = ?", identifier)[0]

    def _least_certain(self, done: set[int]) -> sqlite3.Row | None:
        with self._grades.database.connect() as connection:
            for tile in connection.execute("SELECT * FROM tiles ORDER BY certainty, id"):
                if tile["id"] not in done and self._has_picture(tile):
                    return tile  # type: ignore[no-any-return]
        return None

    def _has_picture(self, tile: sqlite3.Row) -> bool:
        picture = self._grades.picture(tile["id"])
        if not picture.is_file() and (file := self._slides.get(tile["slide"])) and file.path.is_file():
            slide = self._library.open(file)
            region = Region(tile["x"], tile["y"], tile["side"], tile["side"]).clipped(slide.bounds(tile["mpp"]))
            write_bytes(picture, encode_png(slide.read(region, tile["mpp"]), mpp=tile["mpp"]))
        return picture.is_file()
