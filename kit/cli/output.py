"""Print results to standard output, and messages and the log to standard error."""

import logging
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from kit.base.text import replace_control_characters

if TYPE_CHECKING:
    from kit.analysis.table import Table


def log_message(text: str) -> None:
    # A closed terminal must not abort a long benchmark.
    with suppress(OSError):
        print(replace_control_characters(text), file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    """A log handler that looks up `sys.stderr` for each record, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        log_message(self.format(record))


def enable_verbose_log(is_requested: bool) -> None:
    if not is_requested:
        return
    handler = _StderrHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s", "%H:%M:%S"))
    logger = logging.getLogger("kit")
    logger.handlers = [handler]
    logger.setLevel(logging.DEBUG)


# Rich measures every cell twice, which takes seconds for thousands of rows.
MAX_RICH_ROWS = 100


def print_tables(
    tables: list["Table"], output_format: Literal["table", "csv", "json", "markdown", "latex"] = "table"
) -> None:
    """Print `tables` in `output_format`. CSV and JSON combine the records of all the tables into one list."""
    from kit.analysis.table import to_csv, to_json, to_latex, to_markdown

    if output_format == "csv":
        sys.stdout.write(to_csv(*tables))
    elif output_format == "json":
        sys.stdout.write(to_json([record for table in tables for record in table.records]))
    else:
        for index, table in enumerate(tables):
            print(end="\n" if index else "")
            if output_format == "table":
                _print_table(table)
            else:
                sys.stdout.write(to_markdown(table) if output_format == "markdown" else to_latex(table))


def _print_table(table: "Table") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    console = Console()
    console.print(Text(replace_control_characters(table.title), style="bold"))
    if len(table.cells) > MAX_RICH_ROWS:
        rows = [list(map(replace_control_characters, row)) for row in (table.headings, *table.cells)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligners = [str.ljust if index < table.text_column_count else str.rjust for index in range(len(widths))]
        for row in rows:
            print("  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True)))
    elif table.cells:
        rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(table.headings):
            rich_table.add_column(
                Text(heading), justify="left" if index < table.text_column_count else "right", overflow="fold"
            )
        for row in table.cells:
            rich_table.add_row(*(Text(replace_control_characters(cell)) for cell in row))
        console.print(rich_table)
    for note in table.notes:
        console.print(Text(replace_control_characters(note)))
