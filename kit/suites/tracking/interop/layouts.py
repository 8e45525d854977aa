"""Describe the result files of other toolkits. Their coordinates always use the dataset's origin."""

from dataclasses import dataclass, field

from kit.suites.tracking.data.layout_detection import MULTI_TARGET_VIDEOS


@dataclass(frozen=True, kw_only=True)
class ResultLayout:
    """One toolkit's conventions. Paths are templates with `{name}` and `{repeat}`, under the tracker's directory."""

    boxes_path: str
    times_path: str | None  # The file has one time in seconds per frame.
    confidences_path: str | None = None
    restart_boxes_path: str | None = None  # for the boxes of runs with restarts, if the layout supports them
    separator: str
    target_separator: str  # between a video's name and its target's number
    name_overrides: dict[str, str] = field(default_factory=dict)
    # By sequence name: the number of frames that this toolkit scores before OTB's first scored frame.
    leading_frame_counts: dict[str, int] = field(default_factory=dict)
    first_row: str | None = None  # the text that is written instead of the initial box
    lost_row: str | None = None  # the text for a frame on which the target is lost; by default, a box of zeros
    # By dataset layout: overrides for `boxes_path` and `times_path`, and a prefix for sequence names.
    paths_by_data_layout: dict[str, tuple[str, str]] = field(default_factory=dict)
    prefix_by_data_layout: dict[str, str] = field(default_factory=dict)


LEADING_FRAME_COUNTS = {"Tiger1": 5}
RESULT_LAYOUTS = {
    "got10k": ResultLayout(
        boxes_path="{name}.txt",
        times_path="times/{name}_time.txt",
        separator=",",
        target_separator=".",
        name_overrides={"Human4-2": "Human4"},
        leading_frame_counts=LEADING_FRAME_COUNTS,
        restart_boxes_path="baseline/{name}/{name}_{repeat}.txt",
        paths_by_data_layout={"got10k": ("{name}/{name}_{repeat}.txt", "{name}/{name}_time.txt")},
    ),
    "pysot": ResultLayout(
        boxes_path="{name}.txt",
        times_path=None,
        separator=",",
        target_separator="-",
        paths_by_data_layout={"got10k": ("{name}/{name}_{repeat}.txt", "{name}/{name}_time.txt")},
        restart_boxes_path="baseline/{name}/{name}_{repeat}.txt",
    ),
    "pytracking": ResultLayout(
        boxes_path="default/{name}.txt",
        times_path="default/{name}_time.txt",
        separator="\t",
        target_separator="_",
        prefix_by_data_layout={"uav123": "uav_", "nfs": "nfs_", "tc128": "tpl_"},
    ),
    "vot": ResultLayout(
        boxes_path="baseline/{name}/{name}_{repeat}.txt",
        times_path="baseline/{name}/{name}_{repeat}_time.value",
        confidences_path="baseline/{name}/{name}_{repeat}_confidence.value",
        restart_boxes_path="baseline/{name}/{name}_{repeat}.txt",
        separator=",",
        target_separator="_",
        name_overrides={"Human4-2": "Human4", "Jogging-1": "Jogging1", "Jogging-2": "Jogging2"},
        leading_frame_counts=LEADING_FRAME_COUNTS,
        first_row="1",
        lost_row="0",
    ),
}


def format_sequence_name(layout: ResultLayout, sequence_name: str, data_layout: str | None) -> str:
    video_name, _, target_number = sequence_name.rpartition("-")
    name = video_name + layout.target_separator + target_number if video_name in MULTI_TARGET_VIDEOS else sequence_name
    return layout.prefix_by_data_layout.get(data_layout or "", "") + layout.name_overrides.get(sequence_name, name)
