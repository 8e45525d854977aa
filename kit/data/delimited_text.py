"""Parses tables of numbers from delimited text files, whether typed by hand or exported from a spreadsheet."""

import csv
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.base.files import read_text

MAX_LINE_CHARACTERS = 100_000
MAX_TITLE_LINES = 100
MAX_VALUE = 1e12
MIN_NAMED_COLUMNS = 4
_NUMBER_PATTERN = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan)", re.IGNORECASE)
_DECIMAL_COMMA_PATTERN = re.compile(r"[-+]?\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_AMBIGUOUS_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9][,.]\d{3}")
_PLAIN_ROW_PATTERN = re.compile(r"[-\d.]{1,12}(,[-\d.]{1,12}){3,}|[-\d.]{1,12}(\t[-\d.]{1,12})*")
_LINE_PATTERN = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
# Text that does not match this pattern has no empty column and no decimal comma.
_SPREADSHEET_PATTERN = re.compile(r'[;|"]|[,\t] *[,\t]|[\r\n] *[,\t]|,\d+[ \t]|[ \t]-?\d+,\d')


class Row(NamedTuple):
    line_number: int
    cells: list[str]


@dataclass(frozen=True, kw_only=True)
class DelimitedTable:
    """A table that splits its rows lazily, because a list of cells takes fifty times the memory of the text."""

    path: Path
    text: str
    header: list[str] | None  # the line above the data that most resembles column names
    first_row: Row | None
    used_columns: frozenset[int] | None = None  # None selects all columns

    def iterate_rows(self) -> Iterator[Row]:
        if self.first_row is None:
            return
        for row, line in _iterate_lines(self.path, self.text):
            if row.line_number >= self.first_row.line_number and not line.startswith("# "):
                yield Row(row.line_number, _select_columns(row.cells, self.used_columns)) if self.used_columns else row

    @property
    def column_count(self) -> int:
        return len(self.first_row.cells) if self.first_row else 0

    def create_row_error(self, row: Row, cause: str) -> InputError:
        return InputError(f"{self.path}, line {row.line_number}: {cause}")

    def get_cell(self, row: Row, column: int) -> str:
        return row.cells[column] if column < len(row.cells) else ""

    def parse_number(self, row: Row, column: int) -> float:
        """Return the value in `column` of `row`, or NaN if the cell is empty or absent."""
        cell = self.get_cell(row, column)
        if not cell:
            return math.nan
        if not is_number(cell) or abs(value := float(cell.replace(",", "."))) > MAX_VALUE:
            raise self.create_row_error(
                row, f"'{cell[:40]}' is not a usable number. Correct it, or write NaN if it is unknown."
            )
        return value

    def parse_numbers(self, row: Row) -> list[float]:
        with suppress(ValueError):  # Fast path: nearly every row holds only plain floats.
            values = list(map(float, row.cells))
            if sum(map(abs, values)) <= MAX_VALUE and "_" not in "".join(row.cells):
                return values
        return [self.parse_number(row, column) for column in range(len(row.cells))]


def as_array(rows: Iterable[Iterable[float]], column_count: int) -> FloatArray:
    """Return `rows` as an array of shape (N, `column_count`), without an intermediate list of Python floats."""
    return np.fromiter(chain.from_iterable(rows), float).reshape(-1, column_count)


def is_number(cell: str) -> bool:
    return bool(_NUMBER_PATTERN.fullmatch(cell) or _DECIMAL_COMMA_PATTERN.fullmatch(cell))


def _split_cells(line: str) -> list[str]:
    """Split `line` at a delimiter that is detected per line. A file can mix several, which CSV sniffers miss."""
    if _PLAIN_ROW_PATTERN.fullmatch(line):  # Fast path for nearly every row.
        return line.replace("\t", ",").split(",")
    delimiter = next((mark for mark in ";|" if mark in line), None)
    words = line.split()
    if delimiter is None and "\t" in line and not re.search(r",\s|\s,|,[^\t]*,", line):
        delimiter = "\t"
    elif delimiter is None and "," in line and not (len(words) > 3 and all(map(is_number, words))):
        delimiter = ","
    if delimiter is None:
        return [word.strip('"') for word in words]
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    # OTB mixes separators within a line.
    return [part for cell in cells for part in (cell.split() if cell and all(map(is_number, cell.split())) else [cell])]


def _is_data_row(cells: list[str]) -> bool:
    """Return whether `cells` has at least three numbers, or only numbers. A title may contain a number too."""
    return sum(map(is_number, cells)) >= min(3, sum(map(bool, cells)))


def _iterate_lines(path: Path, text: str) -> Iterator[tuple[Row, str]]:
    """Yield each non-empty line of `text`, as a row of cells and as raw text."""
    for line_number, match in enumerate(_LINE_PATTERN.finditer(text), start=1):
        line = match[1]
        if len(line) > MAX_LINE_CHARACTERS or "\0" in line:
            raise InputError(
                f"{path}, line {line_number}: this is not a row of a table. Save the file as CSV or plain text."
            )
        try:
            cells = _split_cells(line.removeprefix("# ").rstrip())
        except csv.Error as error:
            raise InputError(f"{path}, line {line_number}: {error}. Save the file as CSV or plain text.") from None
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line_number, cells), line


def _select_columns(cells: list[str], columns: frozenset[int]) -> list[str]:
    return [cell for column, cell in enumerate(cells) if column in columns]


def read_table(path: Path, is_column_name: Callable[[str], bool] = lambda _: False) -> DelimitedTable:
    return parse_table(path, read_text(path), is_column_name)


def read_numbers(path: Path) -> list[float]:
    """Return every number in the table at `path`, row by row."""
    table = read_table(path)
    return [value for row in table.iterate_rows() for value in table.parse_numbers(row)]


def parse_table(path: Path, text: str, is_column_name: Callable[[str], bool]) -> DelimitedTable:
    """Find the header and first data row of `text`. `is_column_name` helps to distinguish a header from a title."""
    first_row = None
    first_line = ""
    leading_lines: deque[tuple[list[str], str]] = deque(maxlen=MAX_TITLE_LINES)
    for row, line in _iterate_lines(path, text):
        if not _is_data_row(row.cells):
            leading_lines.append((row.cells, line))
        elif not line.startswith("# "):
            first_row, first_line = row, line
            break
    header = _choose_header(leading_lines, first_line, is_column_name)
    table = DelimitedTable(path=path, text=text, header=header, first_row=first_row)
    if first_row is None or not ("" in first_row.cells or _SPREADSHEET_PATTERN.search(text)):
        return table
    _reject_ambiguous_thousands(table)
    # Spreadsheets also export empty columns, which are dropped here.
    cell_rows = chain([header or []], (row.cells for row in table.iterate_rows()))
    used_columns = frozenset(column for cells in cell_rows for column, cell in enumerate(cells) if cell)
    return replace(
        table,
        header=header and _select_columns(header, used_columns),
        first_row=Row(first_row.line_number, _select_columns(first_row.cells, used_columns)),
        used_columns=used_columns,
    )


def _is_delimited(line: str) -> bool:
    return any(mark in line for mark in ",;|\t")


def _choose_header(
    leading_lines: Iterable[tuple[list[str], str]], first_line: str, is_column_name: Callable[[str], bool]
) -> list[str] | None:
    headers = []
    for cells, line in leading_lines:
        # Column names may follow a label, as in "Format: x1 y1 x2 y2", or "Boxes (x1, y1, x2, y2)".
        segments = re.split(r"[:=]|[(\[](?=[^)\]]*[ ,;][^)\]]*[ ,;])", line)
        words = _split_cells(segments[-1].strip(" .)]")) if len(segments) > 1 else []
        if len(words) >= MIN_NAMED_COLUMNS and all(map(is_column_name, words)):
            headers.append(words)
        elif sum(map(is_column_name, cells)) >= MIN_NAMED_COLUMNS:
            headers.append(cells)
        elif len(cells) > 1 and (_is_delimited(line) or not _is_delimited(first_line)):
            headers.append(cells)  # A title, in contrast, lacks the delimiter of the data rows.
    # Prefer the most column names, then the most distinct cells, because a row of units such as "px,px,px,px" has few.
    # In a tie, select the line nearest to the data.
    return max(
        reversed(headers), key=lambda cells: (sum(map(is_column_name, cells)), len(set(cells) - {""})), default=None
    )


def _reject_ambiguous_thousands(table: DelimitedTable) -> None:
    """Raise `InputError` if the comma in 1,234 or the dot in 1.234 could be a decimal or thousands separator."""
    # Neither reading can be assumed, because both are plausible pixel coordinates.
    first_ambiguous_by_mark: dict[str, tuple[Row, str]] = {}
    used_marks = set()
    decimal_marks = set()
    for row in table.iterate_rows():
        for cell in row.cells:
            if (mark := "," if "," in cell else "." if "." in cell else None) and is_number(cell):
                used_marks.add(mark)
                if _AMBIGUOUS_THOUSANDS_PATTERN.fullmatch(cell):
                    first_ambiguous_by_mark.setdefault(mark, (row, cell))
                else:
                    decimal_marks.add(mark)
    if "," not in used_marks and ";" not in table.text:
        return
    for mark, (row, cell) in first_ambiguous_by_mark.items():
        if len(used_marks) > 1 or mark not in decimal_marks:
            raise table.create_row_error(
                row, f"'{cell}' may have a decimal mark or a thousands separator. Write it without one."
            )
