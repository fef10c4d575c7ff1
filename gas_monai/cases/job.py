"""`gas case`: every slide's verdict first, and then all three modules on each, from a single pass over its tiles."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gas_monai.assessment.pictures import fault_picture
from gas_monai.assessment.scorer import QualityScorer
from gas_monai.assessment.slide_scores import SlideScores
from gas_monai.assessment.triage import triage
from gas_monai.cases.case_pages import FAULT_MAP, RECORD, CasePages
from gas_monai.cases.observer import Observer
from gas_monai.cases.slide_page import write_slide_page
from gas_monai.errors import GasError
from gas_monai.files import read_record
from gas_monai.generation.conversion import Converter
from gas_monai.generation.job import ConvertJob, change_picture, companions, write_conversion
from gas_monai.jobs.cohort import Cohort
from gas_monai.jobs.records import once
from gas_monai.slides.maps import OverviewPicture, save_picture_of, write_geojson
from gas_monai.support.classify_job import AttendedSlide, SlideClassifier, describe_prediction
from gas_monai.tables.manifest import Entry, stem

log = logging.getLogger(__name__)


class CaseJob:
    def __init__(
        self,
        entries: Sequence[Entry],
        converter: Converter,
        scorer: QualityScorer,
        classifier: SlideClassifier | None,
        output: str | Path,
        lossless: bool = False,
    ) -> None:
        self.scorer, self.classifier, self.folder = scorer, classifier, Path(output).absolute()
        self.converting = ConvertJob(converter, self.folder, lossless)
        self.weights = {"Generator": converter.weights_sha256, "Quality": scorer.weights_sha256}
        edits = {"Quality": scorer.edits}
        if classifier:
            if (other := classifier.extractor.converter) and other.name != converter.name:
                self.weights["Classifier's generator"] = other.name
            self.weights["Classifier"] = classifier.classifier.weights_sha256
            edits |= {"Features": classifier.extractor.edits, "Classifier": classifier.classifier.edits}
        self._other_edits = {name: digest for name, digest in edits.items() if digest} or None
        self._cohort, self._pages = Cohort(entries, self), CasePages(self.folder, entries)
        self._first_verdicts: dict[Path, str] | None = None

    def run(self) -> list[dict[str, Any]]:
        return self._cohort.run()

    def _paths(self, entry: Entry) -> dict[str, Path]:
        ends = {
            "record": RECORD,
            "image": ".tiff",
            "report": ".html",
            "frozen": ".scores-frozen.csv",
            "generated": ".scores-generated.csv",
            "tiles": ".quality.geojson",
            "faults": ".faults.geojson",
            "fault_map": FAULT_MAP,
        }
        if self.classifier:
            ends["attention"] = ".attention.geojson"
        return {name: self.folder / (stem(entry.file) + end) for name, end in ends.items()}

    def outputs(self, entry: Entry) -> list[Path]:
        paths = self._paths(entry)
        return [*paths.values(), *companions(paths["image"])[1:]]

    def _made_from(self, entry: Entry) -> dict[str, Any]:
        made_from = self.converting.made_from(entry) | {"weights": self.weights, "other_edits": self._other_edits}
        # Whether a classifier knows the patient decides which of its models may predict.
        patient = entry.case_id if self.classifier and entry.stated("case_id") else None
        return made_from | {"rules": asdict(self.scorer.rules), "patient": patient}

    def _print_verdicts(self) -> dict[Path, str]:
        """Of every slide before any is converted, since a recut takes minutes that the conversion can share."""
        verdicts = {}
        for entry in self._cohort.entries:
            try:
                record = read_record(self._paths(entry)["record"])
                if self._made_from(entry).items() <= ({"patient": None} | record).items():
                    log.info("%s: %s. %s", entry.file.name, record["verdict"].upper(), record["reason"])
                    continue
                with self.scorer.tiler.open(entry.file, entry.mpp) as slide:
                    found = triage(self.scorer, self.scorer.tiler(slide))
            except (GasError, OSError) as error:  # its own turn will say why
                log.debug("%s has no verdict: %s", entry.slide_id, error)
            else:
                log.info("%s: %s", entry.file.name, found.describe())
                verdicts[entry.file] = found.verdict
        return verdicts

    def __call__(self, entry: Entry) -> dict[str, Any]:
        if self._first_verdicts is None:  # not before the cohort has been checked for clashes
            self._first_verdicts = self._print_verdicts()
        record, *outputs = self.outputs(entry)
        row = entry.stated("slide_id", "case_id")
        done = once(entry.file, record, self._made_from(entry), outputs, lambda: self._work(entry), row=row)
        return done | {"output": str(self._paths(entry)["image"])}

    def _work(self, entry: Entry) -> dict[str, Any]:
        paths = self._paths(entry)
        converter, extractor = self.converting.converter, self.classifier.extractor if self.classifier else None
        with converter.tiler.open(entry.file, entry.mpp) as slide:
            conversion = converter.open(slide)
            seen = Observer(conversion, self.scorer, extractor)
            summary, reports = write_conversion(conversion, paths["image"], self.converting.lossless, seen)
            scored, sides = seen.scoring.tiling, seen.scoring.finish()
            frozen = SlideScores.of(self.scorer, scored, {region: both[0] for region, both in sides.items()})
            before, generated = (
                SlideScores.of(self.scorer, scored, {r: both[side] for r, both in sides.items() if len(both) == 2})
                for side in range(2)
            )
            pictures = {
                "faults": fault_picture(frozen, OverviewPicture(scored.tissue, scored.grid, scored.slide)),
                "change": change_picture(conversion.tiling, reports),
            }
            quality = {"frozen": frozen.summary(), "generated": generated.summary()}
            results = {**asdict(frozen.verdict), "conversion": summary, "quality": quality, "prediction": None}
            if self.classifier and extractor and seen.encoding:
                encoded = seen.encoding.tiling
                regions, bag = extractor.collect(encoded, seen.encoding.finish(), bool(extractor.converter))
                prediction = self.classifier.classifier(bag, slide.path, entry)
                attended = AttendedSlide(prediction, regions, encoded.grid, encoded.tissue)
                write_geojson(paths["attention"], encoded.grid, attended.annotations())
                results["prediction"] = describe_prediction(attended.prediction, bag)
                pictures |= {"attention": attended.heat_map(), "top_tiles": attended.top_tiles(slide)}
            frozen.write_table(paths["frozen"])
            generated.write_table(paths["generated"])
            write_geojson(paths["tiles"], scored.grid, frozen.annotations())
            write_geojson(paths["faults"], scored.grid, frozen.outlines())
            save_picture_of(entry.file, paths["fault_map"], pictures["faults"])
            page = {"title": entry.file.name, "pictures": pictures, "weights": self.weights}
            page["means_before"] = before.summary()["mean"]
            write_slide_page(paths["report"], conversion, seen, frozen, page | results)
        return results

    def describe(self, entry: Entry, record: dict[str, Any]) -> str:
        verdict, conversion = record["verdict"], record["conversion"]
        if (first := (self._first_verdicts or {}).get(entry.file, verdict)) != verdict:
            log.warning(
                "%s: with every tile scored, the verdict is %s, not %s. %s",
                *(entry.file.name, verdict.upper(), first, record["reason"]),
            )
        predicted = f"; prediction {record['prediction']['predicted']}" if record["prediction"] else ""
        return (
            f"{self._paths(entry)['report']}: {verdict}; {conversion['tiles_converted']} tiles converted (synthetic), "
            f"{conversion['tiles_flagged']} flagged{predicted}. Research use only."
        )

    def finish(self, done: Sequence[tuple[Entry, dict[str, Any]]]) -> None:
        finished = {entry.file for entry, _ in done}
        for page in self._pages.write([entry for entry in self._cohort.entries if entry.file not in finished]):
            log.info("%s: the case's slides, worst first.", page)
