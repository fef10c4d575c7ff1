"""What several of the viewer's test modules use."""

import csv
import io
from pathlib import Path

from gas_monai.viewer.database import Database
from gas_monai.viewer.exposures import Exposures
from gas_monai.viewer.library import Library, slide_id
from gas_monai.viewer.read_results import ReadResults
from gas_monai.viewer.readers import Visitor
from gas_monai.viewer.reads import Reads

OWNER_TOKEN = "the-owner-of-these-studies"
OWNER = {"authorization": f"Bearer {OWNER_TOKEN}"}


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


class Study:
    """The prospective study of a folder, without the server around it."""

    def __init__(self, folder, classes=("benign", "malignant"), reference=None):
        self.database = Database(Path(folder))
        self.library, self.exposures = Library(Path(folder), self.database), Exposures(self.database)
        self.reads = Reads(self.database, self.exposures, classes)
        self.results = ReadResults(self.database, self.library, self.reads, reference and Path(reference))

    def file(self, name):
        return self.library.find(slide_id(name))

    def state(self, name, reader, browser=""):
        return self.reads.state(self.file(name), Visitor(reader, browser))

    def read(self, name, reader, stage="frozen", diagnosis="benign", confidence=1, browser=""):
        self.reads.save(self.file(name), Visitor(reader, browser), stage, diagnosis, confidence, "weights")

    def convert(self, name, reader, browser=""):
        self.exposures.note(self.file(name), Visitor(reader, browser), "0,0,64,64", "weights")

    def read_twice(self, name, reader, browser=""):
        self.read(name, reader, browser=browser)
        self.convert(name, reader, browser)
        self.read(name, reader, "converted", "malignant", 3, browser)

    def rows(self, *columns, history=False):
        return [tuple(row[column] for column in columns) for row in rows_of(self.results.export(history))]
