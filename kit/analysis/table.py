"""A format-independent table, and its CSV, JSON, Markdown and LaTeX formats. Each format escapes user text."""

import csv
import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from kit.base.text import replace_control_characters
from kit.base.units import MIB
from kit.runner.metrics import Metric

Cell = str | int | float | bool | None
MISSING_CELL = "-"


@dataclass(frozen=True, kw_only=True)
class Table:
    title: str
    headings: list[str] = field(default_factory=list)  # formatted for display, as are `cells`
    cells: list[list[str]] = field(default_factory=list)
    records: list[dict[str, Cell]] = field(default_factory=list)  # for CSV and JSON: every field, unrounded
    notes: list[str] = field(default_factory=list)
    text_column_count: int = 1  # the number of leading columns that are aligned left
    field_names: list[str] = field(default_factory=list)  # so that an empty CSV still has a header


def format_method_description(summary: str, parameters: Mapping[str, Cell]) -> str:
    return "\n".join(filter(None, [summary, " ".join(f"{key}={value}" for key, value in parameters.items())]))


def to_display_units(metric: Metric, value: float) -> float:
    return value / {"bytes": MIB, "ns": 1e6, "instructions": 1e6}.get(metric.unit, 1)


def format_metric_value(metric: Metric, value: float | None) -> str:
    if value is None:
        return MISSING_CELL
    display_value = to_display_units(metric, value)
    if metric.kind == "memory" or display_value >= 100:
        return f"{display_value:,.0f}"
    return (
        f"{display_value:.1f}"
        if display_value >= 10
        else f"{display_value:.2f}"
        if metric.kind == "speed"
        else f"{display_value:.3f}"
    )


def _sanitise_csv_cell(cell: Cell) -> Cell:
    """Replace control characters, which a terminal interprets, and quote text that a spreadsheet would evaluate."""
    if not isinstance(cell, str):
        return cell
    text = replace_control_characters(cell).replace("\n", " ")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(*tables: Table) -> str:
    records = [record for table in tables for record in table.records]
    field_names = dict.fromkeys(name for record in records for name in record) or tables[0].field_names
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, field_names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _sanitise_csv_cell(cell) for name, cell in record.items()} for record in records)
    return buffer.getvalue()


def to_json(value: object) -> str:
    return json.dumps(value, indent=1, allow_nan=False) + "\n"


def escape_markdown(text: str) -> str:
    """Escape `text` as one line of Markdown. An underscore inside a word is not markup, so it is not escaped."""
    escaped = re.sub(
        r"([\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(replace_control_characters(text).splitlines())
    )
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(table: Table) -> str:
    lines = [f"**{escape_markdown(table.title)}**", ""]
    if table.cells:
        alignment = ["---" if index < table.text_column_count else "---:" for index in range(len(table.headings))]
        heading, *rows = ([escape_markdown(cell) for cell in row] for row in (table.headings, *table.cells))
        lines += [f"| {' | '.join(row)} |" for row in (heading, alignment, *rows)] + [""]
    return "\n".join([*lines, *(f"- {escape_markdown(note)}" for note in table.notes)]).rstrip() + "\n"


def escape_latex(text: str) -> str:
    command_names = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "<": "less", ">": "greater", "|": "bar"}
    escapes = {
        **{character: rf"\text{name}{{}}" for character, name in command_names.items()},
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # LaTeX would parse a bracket or an asterisk after the end of a row as an option.
        **{character: f"{{{character}}}" for character in "[]*"},
    }
    return " ".join(replace_control_characters(text).splitlines()).translate(str.maketrans(escapes))


def to_latex(table: Table) -> str:
    """Format `table` as a LaTeX table that requires no package."""
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape_latex(table.title)}}}"]
    if table.cells:
        alignment = "l" * table.text_column_count + "r" * (len(table.headings) - table.text_column_count)
        heading, *rows = (" & ".join(map(escape_latex, row)) + r" \\" for row in (table.headings, *table.cells))
        lines += [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\hline",
            heading,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
        ]
    lines += [rf"\par{{\footnotesize {escape_latex(note)}}}" for note in table.notes]
    return "\n".join([*lines, r"\end{table}", ""])
