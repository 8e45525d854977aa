"""The arguments of a tracking run. The worker imports this module, so it must not import large modules."""

from typing import Any, NamedTuple

from kit.base.images import IntensityLevels
from kit.suites.tracking.protocols.loops import Loop, LoopSettings

PICKLE_SUFFIX = ".pickle"  # for a pickled class, which has no importable source file
BACKGROUND_PARAMETER = "background"  # the parameter that makes a built-in tracker use a background thread


class TrackerSpec(NamedTuple):
    """The information that a worker needs to create a tracker."""

    name: str
    parameters: dict[str, Any]  # only those that differ from the tracker's defaults
    # For a Python class: `module:Class`, or `:Class` in `source_file`.
    entry: str | None
    source_file: str | None
    import_root: str | None  # the directory to append to `sys.path`; None for a built-in tracker


class RunArguments(NamedTuple):
    tracker_spec: TrackerSpec
    scale: float  # the factor by which frames are resized
    seed: int
    levels: IntensityLevels | None  # for frames of more than 8 bits: the intensities that map to black and to white
    origin: int  # the coordinate of the top-left pixel in the dataset: 0 or 1
    loop: Loop  # the protocol's function that passes the frames to the tracker
    loop_settings: LoopSettings
