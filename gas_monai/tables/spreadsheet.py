"""The sheets of an Excel workbook, as the text that Excel would save for each."""

import csv
import io
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from gas_monai.errors import GasError


def sheets_as_text(path: Path, most_bytes: int) -> dict[str, str]:
    """Each visible sheet as CSV, by its name."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > most_bytes:
                raise GasError(f"{path}: unpacks to over {most_bytes // 10**6} MB, the limit for a table. Split it.")
        with (
            warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles and drop-down lists
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            return {sheet.title: _as_csv(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    except GasError:
        raise
    except Exception as error:  # the archive, the XML and the workbook each fail in their own way
        raise GasError(
            f"{path}: is not an Excel workbook that can be read. Save it again, with no password."
        ) from error


def _as_csv(sheet: Any) -> str:
    sheet.reset_dimensions()  # the size that a file states is often wrong
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_shown, row) for row in sheet.iter_rows())
    return text.getvalue()


def _shown(cell: Any) -> str:
    """An id that is typed as 7 and shown as 007 is 007."""
    if type(cell.value) in (int, float) and cell.value == int(cell.value):
        return str(int(cell.value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if cell.value is None else str(cell.value).removesuffix(" 00:00:00")
