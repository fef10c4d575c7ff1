"""The one reader and the one writer of tables. Every cell is text, so `007`, `1e3` and `NA` survive."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from pathlib import Path

import charset_normalizer

from gas_monai.errors import GasError
from gas_monai.files import write_text
from gas_monai.tables.spreadsheet import sheets_as_text

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_TABLE_BYTES = 200_000_000
_HEADER_SEARCH_LINES = 50
# As R, pandas, Excel, databases and TCGA write it. `none` and `-` are left out, since they can be findings.
_MISSING = {"", "na", "n/a", "n.a.", "n.a", "nan", "<na>", "#n/a", "null", "?", "missing", "[not available]"}
# A spreadsheet that splits on semicolons or tabs starts a cell after each, even inside our quotes.
_FORMULA = r"""(?:^{0}(?='*[=+\-@\t\r])|(?<=[;\t\r\n]){0}(?=['"]*[=+\-@]))"""
_BEFORE_FORMULA, _GUARD = (re.compile(_FORMULA.format(guard)) for guard in ("", "'"))


@dataclass(frozen=True)
class TableRow:
    table: Path
    line: int
    cells: Mapping[str, str]

    def __getitem__(self, column: str) -> str:
        """The cell's text; empty when the table has no such column."""
        return self.cells.get(column, "")

    def error(self, problem: str) -> GasError:
        return GasError(f"{self.table}, line {self.line}: {problem}")

    def number(self, column: str) -> float | None:
        """None if empty or NA. A decimal comma is a decimal point: no column here holds thousands."""
        if is_missing(self[column]):
            return None
        try:
            value = float(folded(self[column]).replace(",", ".").replace("−", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is {self[column]!r}, which is not a number. Write it like 0.5.")
        return value


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, str]  # column key -> heading as written
    rows: Sequence[TableRow]


def folded(text: str) -> str:
    """Text as it is compared: letter case and full-width forms make no difference."""
    return unicodedata.normalize("NFKC", text).casefold()


def is_missing(cell: str) -> bool:
    return folded(cell) in _MISSING


def label_key(label: str) -> str:
    """`In situ` and `in-situ` are one class, as are `1` and `1.0`. `-1` and `1` are two."""
    text = folded(label.strip()).replace("−", "-").replace("–", "-")
    if re.fullmatch(r"[+-]?[0-9]+([.,][0-9]+)?", text):
        return f"{Decimal(text.replace(',', '.')).normalize():f}"
    return re.sub(r"(?<=[^\W_])[\s_\-]+(?=[^\W_])", "_", text)


def column_key(heading: str) -> str:
    """`Slide ID`, `slide-id` and `slide_id` are one column. That of a class's probability keeps the class's sign."""
    if probability := re.fullmatch(r"p[ _\-](.+)", text := folded(heading.strip())):
        return f"p_{label_key(probability[1])}"
    return re.sub(r"[\s_\-]+", "_", text)


def usual_spellings(values: Iterable[str], key: Callable[[str], str] = folded) -> dict[str, str]:
    """Maps each value to the commonest of the spellings that have the same `key`."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for value, count in Counter(values).items():
        counts[key(value)][value] = count
    return {value: min(group, key=lambda text: (-group[text], text)) for group in counts.values() for value in group}


def read_table(path: Path, needs_one_of: Sequence[str], may_be_empty: bool = False) -> Table:
    """Reads a table whose header, wherever it stands, names at least one of the columns `needs_one_of`."""
    sheets = {name: io.StringIO(text, newline="").readlines() for name, text in _read_sheets(path).items()}
    headers = {name: header for name, lines in sheets.items() if (header := _find_header(lines, needs_one_of))}
    if not headers:
        raise GasError(f"{path}: found no header row. It needs a column named {' or '.join(needs_one_of)}.")
    if len(headers) > 1:
        raise GasError(f"{path}: the sheets {' and '.join(headers)} could each be the table. Hide all but one.")
    ((sheet, (start, separator)),) = headers.items()
    lines = sheets[sheet]
    records = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        headings = [heading.strip() for heading in next(records)]
        keys = [column_key(heading) for heading in headings]
        if repeated := [key for key, count in Counter(keys).items() if key and count > 1]:
            raise GasError(f"{path}: the column {repeated[0]!r} appears twice. Rename or remove one.")
        rows = []
        for record in records:
            cells = [_unguarded(cell.replace("\0", "").strip()) for cell in record]
            if not any(cells) or (column_key(cells[0]) == keys[0] and [column_key(cell) for cell in cells] == keys):
                continue
            row = TableRow(path, start + records.line_num, dict(zip(keys, cells, strict=False)))
            if any(cells[len(keys) :]):
                raise row.error(f"more cells than the header has. Put quotes around cells that hold {separator!r}.")
            rows.append(row)
    except csv.Error as error:
        raise GasError(f"{path}, line {start + records.line_num}: {error}. Check the quotes there.") from error
    if not (rows or may_be_empty):
        raise GasError(f"{path}: there are no rows under the header.")
    return Table({key: heading for key, heading in zip(keys, headings, strict=True) if key}, rows)


def _read_sheets(path: Path) -> dict[str, str]:
    """A text file is one sheet."""
    if not path.is_file():
        raise GasError(f"{path}: no such file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise GasError(f"{path}: a table may hold at most {MAX_TABLE_BYTES // 10**6} MB. Split it.")
    if path.suffix.lower() == ".xlsx":
        return sheets_as_text(path, MAX_TABLE_BYTES)
    text = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16"], threshold=1.0).best()
    if text is None or (text.encoding == "utf_16" and not text.bom):
        raise GasError(f"{path}: its encoding is not UTF-8 text. Save it as 'CSV UTF-8'.")
    return {"": str(text)}


def _find_header(lines: Sequence[str], needs_one_of: Sequence[str]) -> tuple[int, str] | None:
    """The first of the widest lines that name a wanted column; a title may name one too, but is narrower."""
    candidates = []
    for number, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            keys = [column_key(cell) for cell in cells if cell.strip()]
            if not set(keys).isdisjoint(needs_one_of):
                candidates.append((len(keys), number, separator))
    return max(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None


def _unguarded(cell: str) -> str:
    return _GUARD.sub("", cell) if "'" in cell else cell


def format_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV text. Text that a spreadsheet would run as a formula gains an apostrophe, which `read_table` removes."""
    text = io.StringIO()
    writer = csv.writer(text)
    for row in chain([columns], rows):
        writer.writerow(_BEFORE_FORMULA.sub("'", cell) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, format_table(columns, rows))
