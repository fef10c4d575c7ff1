"""Runs each page's `bash` and `python` blocks. `sh` blocks install, serve or need a cluster, and are only parsed."""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from gas_monai.cli.arguments import build_parser
from tests.processes import ROOT
from tests.samples import (
    PLANTED_ENCODER,
    graded_folders,
    read_rows,
    save_image,
    tissue_field,
    unpaired_folders,
    write_rows,
)

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("bundles/*/docs/README.md"))]
# Appended to the commands that train, extract or sample, so that each takes seconds.
SMALLER = {
    "gas_generation": ["--epochs=1", "--steps_per_epoch=2", f"--validation_encoder={PLANTED_ENCODER}"],
    "gas_assessment": ["--epochs=1", "--depth=3"],
    "gas_support": ["--epochs=1"],
    "features": [f"--encoder={PLANTED_ENCODER}"],
    "evaluate": [f"--encoder={PLANTED_ENCODER}"],
    "crossval": ["--epochs=1", "--folds=2"],
    "experiment": ["--epochs=1", "--folds=2", f"--encoder={PLANTED_ENCODER}"],
    "study": ["--patches=1", "--patch-px=128"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page, language):
    lines = (line for block in blocks(page, language) for line in block.replace("\\\n", " ").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.fixture
def users_files(small_slide, planted):
    """The files that the docs speak of."""
    Path("slides").mkdir()
    for name in ("slide.svs", "slides/a.svs"):
        shutil.copy(small_slide, name)
    save_image("frozen.png", tissue_field())
    unpaired_folders(Path("tiles"))
    graded_folders(Path("graded"))
    shutil.copytree(graded_folders(Path("more"), 6), "graded-later", ignore=shutil.ignore_patterns("*[0-3].png"))
    rows = [row | {"path": planted[0] / row["path"]} for row in read_rows(planted[0] / "slides.csv")]
    write_rows(
        "cohort.csv", [row | {"label": {"negative": "benign", "positive": "malignant"}[row["label"]]} for row in rows]
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "(?:bash|python)")], ids=lambda page: page.stem
)
def test_the_commands_run(page, users_files, gas, monkeypatch):
    outputs = []
    for program, *words in commands(page, "bash"):
        if program == "cd":
            monkeypatch.chdir(words[0])
        elif program == "gas":
            gas(*words, *SMALLER.get(words[0], []))
        else:
            assert program == "python"
            subprocess.run(
                [sys.executable, *words, *(SMALLER[Path.cwd().name] if "training" in words else [])], check=True
            )
        outputs += [
            Path(value).absolute() for flag, value in pairwise(words) if flag in ("-o", "--output_dir", "--filepath")
        ]
    for block in blocks(page, "python"):
        exec(block, {})
    assert all(path.exists() for path in outputs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_other_commands_parse_and_links_lead_somewhere(page):
    for program, *words in commands(page, "sh"):
        if Path(program).name == "gas":
            assert build_parser().parse_args(words).handler
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists()
