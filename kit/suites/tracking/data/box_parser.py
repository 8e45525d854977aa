"""Identify the role of each column of a table from its header, and parse one box from each row.

A role is what a column holds, such as `x` or `frame`; `_ALIASES_BY_ROLE` lists the headings that denote each role.
A box is x, y, w, h in pixels, and keeps the file's coordinate origin. The corner format is x1, y1, x2, y2.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray
from kit.base.errors import InputError
from kit.data.delimited_text import DelimitedTable, Row, as_array, is_number, read_table
from kit.suites.tracking.polygons import compute_bounding_box, decode_mask_box

_ALIASES_BY_ROLE = {
    "x": "x x0 x1 xmin minx xtl left bbleft bboxx bboxleft boxx topleftx xstart startx",
    "y": "y y0 y1 ymin miny ytl top bbtop bboxy bboxtop boxy toplefty ystart starty",
    "w": "w width bbwidth bboxw bboxwidth boxw boxwidth",
    "h": "h height bbheight bboxh bboxheight boxh boxheight",
    "right": "x2 xmax maxx xbr right bottomrightx xend endx",
    "bottom": "y2 ymax maxy ybr bottom bottomrighty yend endy",
    "centre_x": "cx xc xcenter xcentre centerx centrex",
    "centre_y": "cy yc ycenter ycentre centery centrey",
    "frame": "frame frameid frameno framenumber framenum frameindex frameidx framenr",
    "file": "file filename image imagename img path filepath imagepath imagefile",
    "time": "time timestamp seconds",
    "target": "id track trackid objectid targetid",
    "label": "label class classname labelname",
    "absent": "absent absence outside lost outofview ignore",
    "present": "present visible exist exists",
    "confidence": "confidence conf score",
    "rotation": "rotation angle theta",
}
_ROLE_BY_ALIAS = {alias: role for role, aliases in _ALIASES_BY_ROLE.items() for alias in aliases.split()}
ColumnIndices = dict[str, int]  # by role
POLYGON_VALUE_COUNT = 8
NO_BOX = (math.nan,) * 4
CORNER_COLUMNS = ("x", "y", "right", "bottom")
SIZE_COLUMNS = ("x", "y", "w", "h")
CENTRE_COLUMNS = ("centre_x", "centre_y", "w", "h")
BOX_TOLERANCE_PX = 1.01  # Some tools compute w as x2 - x1, and others as x2 - x1 + 1.
MIN_DISPLACEMENT_PX = 5
_BOOLEAN_LITERALS = {"true": True, "yes": True, "false": False, "no": False, "": None}


def _normalise_heading(heading: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]|px$", "", heading.lower())


def is_column_name(heading: str) -> bool:
    return _normalise_heading(heading) in _ROLE_BY_ALIAS


def group_indices(keys: Iterable[str]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return indices


def identify_columns(table: DelimitedTable) -> ColumnIndices:
    """Return the column index of each role, or an empty dict if `table` has no recognised header."""
    header = table.header or []
    names = [_normalise_heading(heading) for heading in header]
    if {"x0", "x1"} <= set(names):
        names = [{"x1": "x2", "y1": "y2"}.get(name, name) for name in names]
    columns_by_role = group_indices(_ROLE_BY_ALIAS.get(name, "") for name in names)
    columns_by_role.pop("", None)  # the columns without a role
    if len(columns_by_role) < 2 or "x3" in names:
        return {}
    for role, columns in columns_by_role.items():
        # Columns with the same role must have equal values, except for the roles below: for example, each of several
        # flag columns can mark the target as absent.
        must_agree = len(columns) > 1 and role not in ("absent", "present", "time", "label", "confidence")
        # Compare base names, because one column may have a file's path and another only its name.
        if must_agree and any(
            len({get_base_name(table.get_cell(row, column)).removesuffix(".0") for column in columns}) > 1
            for row in table.iterate_rows()
        ):
            headings = " and ".join(f"'{header[column]}'" for column in columns)
            raise InputError(
                f"{table.path}: the columns {headings} are synonyms with different values. Remove or rename one."
            )
    return {role: columns[0] for role, columns in columns_by_role.items()}


def find_flag_columns(table: DelimitedTable) -> dict[int, bool]:
    """Map the index of each presence or absence column to the value that means that the target is absent."""
    roles = (_ROLE_BY_ALIAS.get(_normalise_heading(heading)) for heading in table.header or [])
    return {column: role == "absent" for column, role in enumerate(roles) if role in ("absent", "present")}


def get_base_name(path: str) -> str:
    """Return the last component of a POSIX or Windows `path`."""
    return re.split(r"[\\/]", path)[-1]


def read_box_table(path: Path) -> DelimitedTable:
    return read_table(path, is_column_name)


def parse_boxes(table: DelimitedTable, allow_polygons: bool = False) -> FloatArray:
    """Return the boxes of `table` in shape (rows, 4). A row without a box is all NaN."""
    columns = identify_columns(table)
    # An unrecognised header is rejected, because its columns may be in corner format or in another order.
    if columns or 0 < len(table.header or []) == table.column_count < POLYGON_VALUE_COUNT:
        boxes = _parse_boxes_with_header(table, columns)
    else:
        boxes = as_array((_parse_headerless_box(table, row, allow_polygons) for row in table.iterate_rows()), 4)
    boxes[np.isnan(boxes).any(axis=1)] = np.nan
    return boxes


def _parse_boxes_with_header(table: DelimitedTable, columns: ColumnIndices) -> FloatArray:
    box_formats = [roles for roles in (CORNER_COLUMNS, SIZE_COLUMNS, CENTRE_COLUMNS) if set(roles) <= set(columns)]
    if not box_formats:
        raise InputError(
            f"{table.path}: the header ({', '.join(table.header or [])[:80]}) names no complete box. "
            "Use x,y,w,h or x1,y1,x2,y2."
        )
    boxes = _parse_box_columns(table, columns, box_formats[0])
    for roles in box_formats[1:]:
        other_boxes = _parse_box_columns(table, columns, roles)
        # In a table with corner columns, `width` and `height` are often the image size.
        sizes = other_boxes[~np.isnan(other_boxes).any(axis=1), 2:]
        is_image_size = (
            box_formats[0] == CORNER_COLUMNS and (sizes == sizes[:1]).all() and (sizes[:1] > boxes[0, 2:]).all()
        )
        if not is_image_size and (abs(other_boxes - boxes) > BOX_TOLERANCE_PX).any():
            raise InputError(
                f"{table.path}: its columns give each box in two ways, which differ. "
                "Keep only x,y,w,h, or x1,y1,x2,y2, or cx,cy,w,h."
            )
    if find_flag_columns(table) or {"rotation", "time"} & columns.keys():
        boxes[np.fromiter(_iterate_absence_flags(table, columns), bool)] = np.nan
    return boxes


def _parse_box_columns(table: DelimitedTable, columns: ColumnIndices, roles: tuple[str, ...]) -> FloatArray:
    """Return the four columns with `roles`, converted to x, y, w, h."""

    def parse_row(row: Row) -> list[float]:
        values = [table.parse_number(row, columns[role]) for role in roles]
        if 0 < sum(map(math.isnan, values)) < len(values) or len(row.cells) > len(table.header or []):
            raise table.create_row_error(
                row, "its values do not match the header. Give all four box values or none, and check the separators."
            )
        return values

    boxes = as_array(map(parse_row, table.iterate_rows()), 4)
    if roles == CORNER_COLUMNS:
        boxes[:, 2:] -= boxes[:, :2]
    if roles == CENTRE_COLUMNS:
        boxes[:, :2] -= boxes[:, 2:] / 2
    return boxes


def _iterate_absence_flags(table: DelimitedTable, columns: ColumnIndices) -> Iterator[bool]:
    """Yield for each row whether a flag marks the target as absent. Reject rotated boxes and unordered timestamps."""
    flag_columns = find_flag_columns(table)
    previous_time = -math.inf
    uses_row_order = not {"frame", "file"} & columns.keys()
    for row in table.iterate_rows():
        if "rotation" in columns and abs(table.parse_number(row, columns["rotation"])) > 0:
            raise table.create_row_error(
                row, "its box is rotated, in a unit that the file does not state. Give axis-aligned boxes."
            )
        if "time" in columns and uses_row_order and is_number(time_cell := table.get_cell(row, columns["time"])):
            if (time := float(time_cell.replace(",", "."))) <= previous_time:
                raise table.create_row_error(
                    row, "its time is not after the previous row's. Sort the rows, or add a 'frame' column."
                )
            previous_time = time
        yield any(_parse_flag(table, row, column) is absent_value for column, absent_value in flag_columns.items())


def _parse_flag(table: DelimitedTable, row: Row, column: int) -> bool | None:
    cell = table.get_cell(row, column).lower()
    return _BOOLEAN_LITERALS[cell] if cell in _BOOLEAN_LITERALS else table.parse_number(row, column) > 0


def _parse_headerless_box(table: DelimitedTable, row: Row, allow_polygons: bool) -> list[float]:
    if allow_polygons and re.fullmatch(r"m-?\d+", row.cells[0]):
        try:
            return decode_mask_box(table.parse_numbers(Row(row.line_number, [row.cells[0][1:], *row.cells[1:]])))
        except ValueError as error:
            raise table.create_row_error(row, f"{error}. Restore the file from the dataset.") from None
    cell_count = len(row.cells)
    if allow_polygons and cell_count == 4 and all("," in cell for cell in row.cells):
        raise table.create_row_error(row, "this may be four corners, or a box with decimal commas. Use decimal points.")
    if cell_count == 4 and all(row.cells):
        return table.parse_numbers(row)
    if allow_polygons and cell_count >= POLYGON_VALUE_COUNT and cell_count % 2 == 0:
        return compute_bounding_box(np.reshape(table.parse_numbers(row), (-1, 2)))
    if cell_count == 1:
        (code,) = table.parse_numbers(row)
        # VOT writes a single 0, 1 or 2 for a frame without a box.
        if math.isnan(code) or (allow_polygons and code in (0, 1, 2)):
            return list(NO_BOX)
    raise table.create_row_error(
        row,
        f"expected x, y, w, h but found {sum(map(bool, row.cells))} values. "
        "Correct it, or name the columns in a header.",
    )


def parse_polygon_corners(table: DelimitedTable) -> FloatArray:
    """Return each row's four x, y corners in shape (rows, 8), with NaN for a row that is not a quadrilateral."""
    rows = (
        table.parse_numbers(row) if len(row.cells) == POLYGON_VALUE_COUNT and is_number(row.cells[0]) else NO_BOX * 2
        for row in table.iterate_rows()
    )
    return as_array(rows, POLYGON_VALUE_COUNT)


def has_area(boxes: FloatArray) -> NDArray[np.bool_]:
    """Return whether each of the (n, 4) `boxes` has a positive width and height. A box of NaNs gives False."""
    return np.asarray((boxes[:, 2:] > 0).all(axis=1))


def shift_boxes(boxes: FloatArray, offset_px: float) -> FloatArray:
    return np.asarray(boxes + np.array([offset_px, offset_px, 0, 0]))


def is_likely_corner_format(boxes: FloatArray, get_frame_size: Callable[[], tuple[int, int]]) -> bool:
    """Return whether `boxes`, which were read as x, y, w, h, are more likely x1, y1, x2, y2."""
    boxes = boxes[has_area(boxes)]
    top_left, bottom_right = boxes[:, :2], boxes[:, 2:]  # assuming that the rows are x1, y1, x2, y2
    if not (len(boxes) and (bottom_right > top_left).all()):
        return False
    limits_px = np.array(get_frame_size()) + 1
    most_exceed_frame = (top_left + bottom_right > limits_px).any(axis=1).mean() > 0.5
    # A right edge moves with the left edge, pixel for pixel, whereas a width does not.
    displacement_px = np.ptp(top_left, axis=0)
    edges_move_together = (
        displacement_px.max() >= MIN_DISPLACEMENT_PX
        and np.ptp(bottom_right - top_left, axis=0)[displacement_px.argmax()] < displacement_px.max() / 2
    )
    return bool((bottom_right <= limits_px).all() and (most_exceed_frame or edges_move_together))


def make_corner_format_error(path: Path) -> InputError:
    return InputError(f"{path} looks like corners, not sizes. Name the columns in a header: x1,y1,x2,y2 or x,y,w,h.")
