"""Self-contained HTML reports and their JSON tables."""

import base64
import dataclasses
import json
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from gas_monai import __version__
from gas_monai.files import write_json, write_text
from gas_monai.slides.writer import encode_jpeg
from gas_monai.stats.estimate import Estimate


def _picture(pixels: np.ndarray, synthetic: bool = False) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(pixels, synthetic=synthetic)).decode()


def format_figure(value: Estimate | float | None, digits: int = 3) -> str:
    if isinstance(value, Estimate):
        interval = "" if value.low is None else f" ({value.low:.{digits}f} to {value.high:.{digits}f})"
        return format_figure(value.value, digits) + interval
    return "–" if value is None or isinstance(value, jinja2.Undefined) else f"{value:.{digits}f}"


def format_p(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else format_figure(value)


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("gas_monai.report"), autoescape=True, trim_blocks=True)
    environment.filters.update(picture=_picture, figure=format_figure, p=format_p)
    environment.globals["version"] = __version__
    return environment


def write_page(path: Path, template: str, **content: Any) -> None:
    write_text(path, _templates().get_template(template).render(**content))


def plain(content: Any) -> Any:
    """`content` with its dataclasses and arrays as JSON types, and null for NaN."""

    def convert(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else dataclasses.asdict(item)

    return json.loads(json.dumps(content, default=convert), parse_constant=lambda _: None)


def write_results(path: Path, content: Any) -> None:
    write_json(path, plain(content))
