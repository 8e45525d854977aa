"""The catalogue of built-in trackers. It holds only plain data, because workers import it."""

from typing import NamedTuple

MODEL_SPECIFIC_LICENCE = "Model's own"  # The model has its own licence, which the kit has not verified.


class TrackerInfo(NamedTuple):
    summary: str
    opencv_class: str | None  # None if the kit implements the tracker
    update_time_ms: float  # on a desktop core; only the ratios between trackers matter
    memory_mib: int = 100  # an upper estimate, excluding the part that grows with the box
    default_overrides: tuple[tuple[str, float], ...] = ()  # values that replace the class's defaults
    model_name: str | None = None  # the model's name in the lockfile
    model_parameters: tuple[tuple[str, str], ...] = ()  # pairs of a parameter and its file in the model's directory
    bytes_per_box_pixel: int = 0  # the additional memory per pixel of the initial box's area
    licence: str = "Apache-2.0"  # of its code and its model
    entry: str | None = None  # `module:Class`, if the kit implements the tracker
    requires_onnxruntime: bool = False
    revision: int = 0  # Increment it with any change that alters the tracker's boxes, time or memory.


def _make_network_tracker_info(
    summary: str, entry: str, update_time_ms: float, model_name: str, budget: float | None = None
) -> TrackerInfo:
    return TrackerInfo(
        summary,
        None,
        update_time_ms,
        memory_mib=130,
        default_overrides=(("budget", budget),) if budget else (),
        model_name=model_name,
        model_parameters=(("models", "."),),
        licence=MODEL_SPECIFIC_LICENCE if model_name == "lightfc" else "Apache-2.0",
        entry=entry,
        requires_onnxruntime=True,
    )


TRACKERS = {
    "boosting": TrackerInfo("Online AdaBoost", "legacy.TrackerBoosting", 7, bytes_per_box_pixel=26 * 1024),
    "mil": TrackerInfo("Multiple instance learning", "TrackerMIL", 16),
    "medianflow": TrackerInfo("Forward-backward optical flow", "legacy.TrackerMedianFlow", 0.4),
    "tld": TrackerInfo("Tracking, learning and detection", "legacy.TrackerTLD", 16),
    # KCF reports a lost target if its response is below `detect_thresh`. The paper's OpenCV had no such threshold.
    "kcf": TrackerInfo(
        "Kernelised correlation filter, as in the paper", "TrackerKCF", 2.2, default_overrides=(("detect_thresh", 0.0),)
    ),
    "goturn": TrackerInfo(
        "Deep regression network",
        "TrackerGOTURN",
        60,
        memory_mib=950,
        model_name="goturn",
        licence=MODEL_SPECIFIC_LICENCE,
        model_parameters=(("modelTxt", "goturn.prototxt"), ("modelBin", "goturn.caffemodel")),
    ),
    "kcf-stock": TrackerInfo("KCF with OpenCV's current defaults, which can report a loss", "TrackerKCF", 1.3),
    "csrt": TrackerInfo("Correlation filter with reliability maps", "TrackerCSRT", 14),
    "mosse": TrackerInfo("The simplest correlation filter", "legacy.TrackerMOSSE", 0.1),
    "nano": TrackerInfo(
        "NanoTrack v2, a small Siamese network",
        "TrackerNano",
        6,
        model_name="nano",
        model_parameters=(("backbone", "nanotrack_backbone_sim.onnx"), ("neckhead", "nanotrack_head_sim.onnx")),
    ),
    "vit": TrackerInfo(
        "A small vision transformer",
        "TrackerVit",
        8,
        model_name="vit",
        model_parameters=(("net", "object_tracking_vittrack_2023sep.onnx"),),
    ),
    "lite": TrackerInfo("Developed for the kit: fast, and needs no model", None, 0.4, entry="kit.lite:Lite"),
    "nano3": _make_network_tracker_info("NanoTrack v3", "kit.networks:Nano3", 3, "nano3"),
    "lightfc": _make_network_tracker_info("LightFC with 8-bit weights", "kit.networks:LightFC", 6, "lightfc"),
    "duo": _make_network_tracker_info("Developed for the kit: lite, corrected by LightFC", "kit.duo:Duo", 1, "lightfc"),
    "duo-max": _make_network_tracker_info(
        "duo with three times the instruction budget", "kit.duo:Duo", 2, "lightfc", budget=90.0
    ),
}
CUSTOM_TRACKER_INFO = TrackerInfo("A custom tracker", None, 10, memory_mib=300, licence="Its own")
PAPER_TRACKERS = ("boosting", "mil", "medianflow", "tld", "kcf")
DEFAULT_TRACKERS = (*PAPER_TRACKERS, "goturn")
TRACKER_GROUPS = {
    "paper": DEFAULT_TRACKERS,
    "modern": ("lite", "duo", "duo-max", "nano", "nano3", "vit", "lightfc"),
    "classic": (*PAPER_TRACKERS, "csrt", "mosse"),
}
