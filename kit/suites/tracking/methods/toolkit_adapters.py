"""Adapts trackers that were written for got10k or pytracking, passing them the inputs that those toolkits would.

An adapter's `convert_frame` is not included in the tracker's time. Both toolkits use the dataset's coordinates.
"""

import inspect
import runpy
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.suites.tracking.protocols.loops import Box

_PYTRACKING_SCORE_KEYS = ("object_presence_score", "best_score", "score", "confidence")


class ToolkitAdapter:
    origin = 0  # the coordinate of the top-left pixel in the dataset
    runs_in_subprocess = False

    def convert_frame(self, frame: ImageArray, path: str | None) -> Any:
        """Return the BGR `frame` in the tracker's input format. `path` is a file with identical pixels, if any."""
        raise NotImplementedError

    def _to_dataset_coordinates(self, box: Box) -> list[float]:
        return [box[0] + self.origin, box[1] + self.origin, box[2], box[3]]

    def _from_dataset_coordinates(self, box: Any) -> Box | None:
        if box is None:
            return None
        try:
            # got10k assigns the box to a row of an array, which also accepts the shape (1, 4).
            x, y, width, height = map(float, box[0] if len(box) == 1 else box)
        except (TypeError, ValueError, KeyError):
            raise TypeError(f"the tracker must return a box (x, y, w, h), got {box!r:.80}") from None
        return x - self.origin, y - self.origin, width, height


class Got10kAdapter(ToolkitAdapter):
    def __init__(self, tracker: Any) -> None:
        # The import is deferred, so that it does not add to the measured memory of other trackers.
        from kit.suites.tracking.methods.got10k_images import select_image_converter

        self._tracker = tracker
        self._convert_image = select_image_converter(tracker)

    def convert_frame(self, frame: ImageArray, path: str | None) -> Any:
        return self._convert_image(frame, path)

    def init(self, image: Any, box: Box) -> None:
        self._tracker.init(image, np.array(self._to_dataset_coordinates(box)))

    def update(self, image: Any) -> tuple[bool, Box | None, Any]:
        return (
            True,
            self._from_dataset_coordinates(self._tracker.update(image)),
            getattr(self._tracker, "confidence", None),
        )


class PytrackingAdapter(ToolkitAdapter):
    def __init__(self, tracker: Any) -> None:
        self._tracker = tracker
        self._accepts_info = len(inspect.signature(tracker.track).parameters) > 1
        if not hasattr(tracker, "visdom"):
            tracker.visdom = None  # pytracking sets it after construction.

    def convert_frame(self, frame: ImageArray, path: str | None) -> Any:
        return cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)

    def init(self, image: Any, box: Box) -> None:
        self._previous_output = self._tracker.initialize(image, {"init_bbox": self._to_dataset_coordinates(box)}) or {}

    def update(self, image: Any) -> tuple[bool, Box | None, Any]:
        # The slice omits the `info` argument if `track` does not accept it.
        self._previous_output = self._tracker.track(
            image, *[{"previous_output": self._previous_output}][: self._accepts_info]
        )
        score = next(
            (self._previous_output[name] for name in _PYTRACKING_SCORE_KEYS if name in self._previous_output), None
        )
        return True, self._from_dataset_coordinates(self._previous_output["target_bbox"]), score


class _PytrackingParams(SimpleNamespace):
    """A substitute for pytracking's `TrackerParams`."""

    def get(self, name: str, *default: Any) -> Any:
        return getattr(self, name, *default)

    def has(self, name: str) -> bool:
        return hasattr(self, name)

    def set_default_values(self, default_values: dict[str, Any]) -> None:
        vars(self).update(default_values | vars(self))


def has_methods(tracker_class: Any, *method_names: str) -> bool:
    return all(callable(getattr(tracker_class, name, None)) for name in method_names)


def is_pytracking_class(tracker_class: Any) -> bool:
    return has_methods(tracker_class, "initialize", "track") and not has_methods(tracker_class, "init", "update")


def is_got10k_class(tracker_class: Any) -> bool:
    """Detect got10k's base class by its `track(img_files, ...)` method, because many projects vendor a copy."""
    return has_methods(tracker_class, "init", "update") and any(
        has_methods(base, "track") and "img_files" in inspect.signature(base.track).parameters
        for base in getattr(tracker_class, "__mro__", [tracker_class])
    )


def has_params_argument(tracker_class: Any) -> bool:
    return is_pytracking_class(tracker_class) and "params" in inspect.signature(tracker_class).parameters


def get_adapter_revision(tracker_class: Any, parameters: dict[str, Any]) -> int:
    """Return the adapter's revision, which is added to the measurement version of `tracker_class`."""
    overrides_track = is_got10k_class(tracker_class) and tracker_class.track.__module__ != "got10k.trackers"
    has_parameter_file_arguments = has_params_argument(tracker_class) and "params" in parameters and len(parameters) > 1
    return int(overrides_track or has_parameter_file_arguments)


def _create_pytracking_arguments(tracker_class: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the constructor's arguments. `parameters["params"]` is the path of a pytracking parameter file.

    Each parameter is passed to the constructor, to that file's `parameters()`, or to both, according to which of them
    declares it. A parameter that neither declares becomes an attribute of the constructor's `params` argument.
    """
    create_params = (
        runpy.run_path(parameters["params"]).get("parameters") if "params" in parameters else _PytrackingParams
    )
    if not callable(create_params):
        raise TypeError("the file given as params defines no function parameters()")
    constructor_names = inspect.signature(tracker_class).parameters
    declared_parameters = inspect.signature(create_params).parameters if "params" in parameters else {}
    for name, parameter in declared_parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not is_variadic and name not in parameters:
            raise TypeError(f"parameters() needs a value for '{name}'. Add ,{name}=VALUE to the tracker's parameters")
    params = create_params(**{name: value for name, value in parameters.items() if name in declared_parameters})
    # pytracking sets these two before it constructs a tracker, and trackers read them without a default.
    attributes = {"debug": getattr(params, "debug", 0), "visualization": getattr(params, "visualization", False)}
    attributes |= {
        name: value for name, value in parameters.items() if name not in (*constructor_names, *declared_parameters)
    }
    for name, value in attributes.items():
        setattr(params, name, value)
    return {name: value for name, value in parameters.items() if name in constructor_names} | {"params": params}


def construct_tracker(tracker_class: Any, parameters: dict[str, Any]) -> Any:
    """Construct the tracker, and wrap it if it was written for another toolkit."""
    if has_params_argument(tracker_class):
        parameters = _create_pytracking_arguments(tracker_class, parameters)
    tracker = tracker_class(**parameters)
    if is_pytracking_class(tracker_class):
        return PytrackingAdapter(tracker)
    return Got10kAdapter(tracker) if is_got10k_class(tracker_class) else tracker
