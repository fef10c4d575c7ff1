"""The MONAI Deploy application: `gas case` on each slide of the input folder, and DICOM back for DICOM."""

import os
import sys
from pathlib import Path
from typing import Any

import torch  # noqa: F401 - loads the CUDA runtime that Holoscan links to, even where there is no GPU

from gas_monai import api
from gas_monai.bundle import ASSESSMENT, GENERATION, SUPPORT
from gas_monai.errors import GasError
from gas_monai.geometry import given_scale
from gas_monai.tables.inputs import find_manifest, images_in, list_inputs

try:
    from monai.deploy.conditions import CountCondition
    from monai.deploy.core import Application, Operator, OperatorSpec, RuntimeEnv, parse_args
except ImportError as error:
    raise GasError(
        f"The MONAI Deploy App SDK cannot be imported ({error}). Install it: pip install '.[deploy]'."
    ) from error


class _Step(Operator):
    """Keeps a failure for the application to raise, since Holoscan would bury its message."""

    def __init__(self, application: "GasApplication", *conditions: Any, name: str) -> None:
        self.application = application
        super().__init__(application, *conditions, name=name)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        try:
            self.work(op_input, op_output)
        except Exception as error:
            self.application.failures.append(error)

    def work(self, op_input: Any, op_output: Any) -> None:
        raise NotImplementedError


class CaseOperator(_Step):
    def setup(self, spec: OperatorSpec) -> None:
        spec.output("inputs")

    def work(self, op_input: Any, op_output: Any) -> None:
        folder = self.application.input_path
        if not folder.exists():
            raise GasError(f"{folder}: no such folder. Name the slide's folder with -i.")
        listed = find_manifest(folder)
        inputs = (
            [listed] if listed else [slide for parent, _, _ in os.walk(folder) for slide in images_in(Path(parent))]
        )
        if not inputs:
            raise GasError(f"{folder}: holds no slide.")
        op_output.emit(inputs, "inputs")  # first, so that slides that finish get their DICOM even if another fails
        api.case(inputs, self.application.output_path, **self.application.settings)


class DicomOperator(_Step):
    def setup(self, spec: OperatorSpec) -> None:
        spec.input("inputs")

    def work(self, op_input: Any, op_output: Any) -> None:
        from gas_monai.deploy.dicom import write_derived_series

        for entry in list_inputs(op_input.receive("inputs")):
            if entry.file.suffix.lower() == ".dcm":
                write_derived_series(entry.file, self.application.output_path)


class GasApplication(Application):
    def __init__(self, argv: list[str], bundles: str | None = None) -> None:
        super().__init__()
        arguments, environment = parse_args(argv), RuntimeEnv()
        self.input_path = Path(arguments.input or environment.input)
        self.output_path = Path(arguments.output or environment.output)
        self.failures: list[Exception] = []
        self.settings = _models(Path(arguments.model or environment.model), is_named=bool(arguments.model))
        self.settings["lossless"] = os.environ.get("GAS_LOSSLESS", "").casefold() in ("1", "true", "yes") or None
        self.settings |= {"bundles": bundles, "roi": os.environ.get("GAS_ROI") or None}
        self.settings["mpp"] = given_scale(_number("GAS_MPP"), _number("GAS_FORCE_MPP"))

    def compose(self) -> None:
        self.add_flow(CaseOperator(self, CountCondition(self, 1), name="case"), DicomOperator(self, name="dicom"))


def _number(variable: str) -> float | None:
    try:
        return float(os.environ[variable]) if os.environ.get(variable) else None
    except ValueError:
        raise GasError(f"{variable} must be a number, such as 0.5.") from None


def _models(folder: Path, is_named: bool) -> dict[str, Any]:
    """Weights from the subfolders named after the bundles; for the others, the shipped weights."""
    settings = {"weights": folder / GENERATION, "quality_weights": folder / ASSESSMENT, "classifier": folder / SUPPORT}
    found = {setting: path for setting, path in settings.items() if any(path.rglob("*.pt"))}
    if not found and (is_named or any(folder.rglob("*.pt"))):
        raise GasError(f"{folder}: has no weights in a subfolder named {GENERATION}, {ASSESSMENT} or {SUPPORT}.")
    return found


def run_application(bundles: str | None) -> None:
    application = GasApplication(sys.argv, bundles)
    application.run()
    if application.failures:
        raise application.failures[0]
