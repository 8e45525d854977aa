"""Builds the tables of `kit list`: every tracker, its parameters, and whether it can run on this machine."""

from kit.analysis.table import Table, format_method_description
from kit.base.errors import KitError
from kit.base.plugins import list_entry_points
from kit.runner.probe import run_probe
from kit.runner.suite_interface import ResolvedMethod
from kit.suites.tracking.methods.catalogue import (
    CUSTOM_TRACKER_INFO,
    DEFAULT_TRACKERS,
    MODEL_SPECIFIC_LICENCE,
    TRACKER_GROUPS,
    TRACKERS,
)
from kit.suites.tracking.methods.resolve import ENTRY_POINT_GROUP, resolve_tracker
from kit.suites.tracking.protocols.registry import ONE_PASS, PROTOCOLS
from kit.suites.tracking.suite import build_tracking_suite


def _probe_trackers(names: list[str]) -> dict[str, ResolvedMethod | KitError]:
    """Check in one subprocess whether the trackers `names` can run on this machine.

    If the subprocess fails, check each tracker in its own, so that an error is reported only for the broken tracker.
    """
    try:
        _, resolved_methods = run_probe(
            build_tracking_suite(ONE_PASS.name).describer, [resolve_tracker(name) for name in names]
        )
        return dict(zip(names, resolved_methods, strict=True))
    except KitError as error:
        return {names[0]: error} if len(names) == 1 else {name: _probe_trackers([name])[name] for name in names}


def build_tracking_tables() -> list[Table]:
    cells = []
    notes = [
        "* runs by default. Set a parameter as in -t kcf:detect_thresh=0.3; add yours as -t file.py:Class.",
        f"{MODEL_SPECIFIC_LICENCE}: the code is Apache-2.0, "
        "but check the terms of the model's makers before you ship it.",
    ]
    for name, result in _probe_trackers([*TRACKERS, *list_entry_points(ENTRY_POINT_GROUP)]).items():
        label = f"{name}*" if name in DEFAULT_TRACKERS else name
        info = TRACKERS.get(name, CUSTOM_TRACKER_INFO)
        if isinstance(result, KitError):
            cells.append([label, "no", info.licence, f"{info.summary}\n{result}"])
            continue
        state = "no" if result.unavailable_reason else "stand-in" if result.method.stand_in else "yes"
        cells.append([label, state, info.licence, format_method_description(info.summary, result.method.parameters)])
        if state != "yes":
            notes.append(
                f"{name}: {result.unavailable_reason or f'memory only, until you run `kit data fetch {name}`.'}"
            )
    return [
        Table(
            title="Trackers",
            headings=["Name", "Ready", "Licence", "What it is, and its parameters"],
            cells=cells,
            notes=notes,
            text_column_count=4,
        ),
        Table(
            title="Groups, as in -t modern",
            headings=["Name", "Trackers"],
            cells=[[name, ", ".join(members)] for name, members in TRACKER_GROUPS.items()],
            text_column_count=2,
        ),
        Table(
            title="Protocols",
            headings=["Name", "What it does"],
            cells=[[protocol.name, protocol.summary] for protocol in PROTOCOLS],
            text_column_count=2,
        ),
    ]
