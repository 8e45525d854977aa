"""Defines the built-in protocols, and loads those that other packages declare as entry points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from kit.base.errors import build_unknown_name_error
from kit.base.plugins import list_entry_points, load_plugin
from kit.bundle.trace import Trace
from kit.data.sequence import DataSequence
from kit.runner.metrics import Metric, Scores
from kit.runner.suite_interface import ScoringContext
from kit.suites.defaults import TRACKING_PROTOCOL
from kit.suites.tracking.protocols import restart, vot_scoring
from kit.suites.tracking.protocols.loops import Loop, run_in_real_time, run_one_pass
from kit.suites.tracking.protocols.starts import Start, list_one_pass_starts, list_sre_starts, list_tre_starts


@dataclass(frozen=True, kw_only=True)
class TrackingProtocol:
    name: str
    summary: str
    list_starts: Callable[[DataSequence], list[Start]] = list_one_pass_starts
    loop: Loop = run_one_pass  # The worker imports this function's module, so minimise that module's imports.
    columns: tuple[str, ...] = ()  # the names of `Step.protocol_values`, which follow the box in a trace's output
    score: Callable[[Trace, ScoringContext], Scores] | None = None  # in addition to the standard scores
    metrics: tuple[Metric, ...] = ()  # An accuracy metric precedes the standard ones, and so ranks the methods.
    # Maps the name of a set of scoring rules to its description and metrics.
    # If not empty, it replaces the standard scoring rules.
    rules: Mapping[str, tuple[str, tuple[Metric, ...]]] = field(default_factory=dict)
    # If set, `score` receives eight more ground-truth columns: x and y of the four corners of the target's outline.
    uses_outlines: bool = False
    output_follows_speed: bool = False  # whether the boxes depend on how fast the tracker runs
    revision: int = 0  # Raise it with any change to `list_starts` or `loop` that alters a run.


ENTRY_POINT_GROUP = "tracker_kit.protocols"
MISSED_FRACTION_METRIC = Metric(
    name="missed_share", heading="Missed", kind="other", better="lower", unit="share", weight="scored_frames"
)

ONE_PASS = TrackingProtocol(name=TRACKING_PROTOCOL, summary="One pass from the first ground-truth box")
RESTART = TrackingProtocol(
    name="restart",
    summary="VOT's protocol: five frames after each failure, a new tracker starts from the ground truth",
    loop=restart.run_with_restarts,
    columns=restart.RESTART_COLUMNS,
    score=vot_scoring.score,
    rules={"vot": ("overlap (IoU) of outlines; failures per sequence; both weighted by length", vot_scoring.METRICS)},
    uses_outlines=True,
)
PROTOCOLS = (
    ONE_PASS,
    TrackingProtocol(name="tre", summary="OTB's 20 starts, spread over the sequence", list_starts=list_tre_starts),
    TrackingProtocol(name="sre", summary="OTB's 12 shifted and scaled initial boxes", list_starts=list_sre_starts),
    TrackingProtocol(
        name="realtime",
        summary="Frames arrive at the camera's rate, and a busy tracker misses them",
        loop=run_in_real_time,
        metrics=(replace(MISSED_FRACTION_METRIC, is_headline=True),),
        output_follows_speed=True,
    ),
    RESTART,
)


def find_protocol(name: str) -> TrackingProtocol:
    built_in_protocols = {protocol.name: protocol for protocol in PROTOCOLS}
    if name in built_in_protocols:
        return built_in_protocols[name]
    if name not in list_entry_points(ENTRY_POINT_GROUP):
        raise build_unknown_name_error("protocol", name, [*built_in_protocols, *list_entry_points(ENTRY_POINT_GROUP)])
    return load_plugin(ENTRY_POINT_GROUP, name, TrackingProtocol)
