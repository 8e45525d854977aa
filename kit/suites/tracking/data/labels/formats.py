"""Detect the format of a label file, and call the reader for that format."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from kit.base.errors import InputError, build_unknown_name_error
from kit.base.files import read_text
from kit.suites.tracking.data.labels.annotations import Annotations, ReaderHints
from kit.suites.tracking.data.labels.box_tables import read_table_annotations
from kit.suites.tracking.data.labels.cvat import read_cvat
from kit.suites.tracking.data.labels.json_labels import parse_anti_uav, parse_coco, parse_label_studio
from kit.suites.tracking.data.labels.yolo import read_yolo

_READERS: dict[str, Callable[[Path, ReaderHints], Annotations]] = {
    "table": read_table_annotations,
    **{name: partial(read_table_annotations, format_name=name) for name in ("mot", "nfs", "darklabel")},
    "cvat": read_cvat,
    "yolo": read_yolo,
}
_JSON_READERS: dict[str, Callable[[Path, Any, ReaderHints], Annotations]] = {
    "coco": parse_coco,
    "label-studio": parse_label_studio,
    "anti-uav": parse_anti_uav,
}
FORMAT_NAMES = (*_READERS, *_JSON_READERS)
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".ods", ".zip", ".mat", ".npy", ".pkl", ".yaml", ".yml", ".pdf")


def read_annotations(path: Path, hints: ReaderHints, format_name: str | None = None) -> Annotations:
    """Read the labels at `path`. Without `format_name`, detect the format from the suffix and the content."""
    if format_name and format_name.lower() not in FORMAT_NAMES:
        raise build_unknown_name_error("format", format_name, FORMAT_NAMES)
    if not format_name and path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise _make_unknown_format_error(path)
    # For a JSON file, `format_name` stays empty here, and `_read_json` detects the format from the content.
    format_name = (format_name or "").lower() or (
        "yolo" if path.is_dir() else {".xml": "cvat", ".json": ""}.get(path.suffix.lower(), "table")
    )
    annotations = (
        _READERS[format_name](path, hints) if format_name in _READERS else _read_json(path, hints, format_name)
    )
    if not annotations.tracks:
        raise InputError(f"{path} holds no box with an area. Check that it is the right file.")
    return annotations


def _make_unknown_format_error(path: Path) -> InputError:
    return InputError(
        f"{path} is in an unknown format. Export it as CSV, or as one of these: {', '.join(FORMAT_NAMES[1:])}."
    )


def _detect_json_format(document: Any) -> str:
    """Return the name of the format of `document`, or an empty string if it is unknown."""
    if isinstance(document, dict) and "gt_rect" in document:
        return "anti-uav"
    if isinstance(document, dict) and {"images", "annotations"} <= document.keys():
        return "coco"
    task = document[0] if isinstance(document, list) and document else document
    return "label-studio" if isinstance(task, dict) and {"annotations", "annotation_id"} & task.keys() else ""


def _read_json(path: Path, hints: ReaderHints, format_name: str) -> Annotations:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {str(error)[:100]}. Export it again.") from None
    if not (format_name := format_name or _detect_json_format(document)):
        raise _make_unknown_format_error(path)
    try:
        return _JSON_READERS[format_name](path, document, hints)
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise InputError(
            f"{path} cannot be used as {format_name} labels: {cause}. Correct it, or check --format."
        ) from None
