"""Creates trackers, all with OpenCV's `init` and `update` interface, and converts their inputs and results."""

import importlib
import importlib.util
import json
import os
import pickle
import pkgutil
import sys
from collections.abc import Mapping
from typing import Any, Protocol, cast

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.suites.tracking.methods import toolkit_adapters
from kit.suites.tracking.methods.catalogue import TRACKERS, TrackerInfo
from kit.suites.tracking.protocols.loops import Box
from kit.suites.tracking.worker_arguments import PICKLE_SUFFIX, TrackerSpec

_IN_MEMORY_JSON = cv2.FILE_STORAGE_MEMORY | cv2.FILE_STORAGE_FORMAT_JSON


class Tracker(Protocol):
    def init(self, frame: ImageArray, box: Box, /) -> object: ...

    def update(self, frame: ImageArray, /) -> Any: ...


def _get_opencv_attribute(name: str) -> Any:
    module_name, _, attribute = name.rpartition(".")
    return getattr(getattr(cv2, module_name) if module_name else cv2, attribute)


def is_legacy(info: TrackerInfo) -> bool:
    return (info.opencv_class or "").startswith("legacy.")


def _read_legacy_settings(tracker: Any) -> dict[str, Any]:
    """Return the parameters of `tracker`. OpenCV's legacy API has no Params objects in Python, but can serialise."""
    storage = cv2.FileStorage("", cv2.FILE_STORAGE_WRITE | _IN_MEMORY_JSON)
    tracker.write(storage)
    return dict(json.loads(storage.releaseAndGetString()))


def read_opencv_defaults(info: TrackerInfo) -> dict[str, Any]:
    """Return the tracker's default parameters. Raise AttributeError if this OpenCV build lacks the tracker."""
    if is_legacy(info):
        settings = _read_legacy_settings(_get_opencv_attribute(f"{info.opencv_class}_create")())
        # A list is a window's width and height. The windows are square, so the kit exposes one number.
        settings = {key: value[0] if isinstance(value, list) else value for key, value in settings.items()}
        # Boosting writes `samplerSearchFactor` as a duplicate of another key, and reads only that other key.
        settings.pop("samplerSearchFactor", None)
    else:
        params = _get_opencv_attribute(f"{info.opencv_class}_Params")()
        settings = {
            key: getattr(params, key) for key in dir(params) if key[0] != "_" and key not in dict(info.model_parameters)
        }
    # Seven significant digits recover the decimal literal of a C float.
    rounded = {key: float(f"{value:.7g}") if isinstance(value, float) else value for key, value in settings.items()}
    return {key: value for key, value in rounded.items() if not isinstance(value, tuple)} | dict(info.default_overrides)


def _create_opencv_tracker(info: TrackerInfo, overrides: Mapping[str, Any]) -> Any:
    create = _get_opencv_attribute(f"{info.opencv_class}_create")
    if not is_legacy(info):
        params = _get_opencv_attribute(f"{info.opencv_class}_Params")()
        for key, value in (dict(info.default_overrides) | dict(overrides)).items():
            setattr(params, key, value)
        return create(params)
    tracker = create()
    if overrides:
        settings = _read_legacy_settings(tracker)
        settings |= {key: [value] * 2 if isinstance(settings[key], list) else value for key, value in overrides.items()}
        storage = cv2.FileStorage(json.dumps(settings), cv2.FILE_STORAGE_READ | _IN_MEMORY_JSON)
        tracker.read(storage.root())
    return tracker


def _choose_module_name(file: str) -> str:
    """Return the stem of `file`, so that a spawned process can import it, unless another module has that name."""
    name = os.path.splitext(os.path.basename(file))[0]
    module_spec = importlib.util.find_spec(name) if name.isidentifier() and name != "__main__" else None
    return name if module_spec and module_spec.origin == file else "users_tracker"


def _find_package_directory(file: str, error: ImportError) -> str | None:
    """Return the top-level package that contains `file`, if `error` shows that `file` imports from that package."""
    directory = os.path.dirname(file)
    if "relative import" in str(error):
        while os.path.isfile(os.path.join(os.path.dirname(directory), "__init__.py")):
            directory = os.path.dirname(directory)
        return directory
    # A package such as LightFC's `lib` has no __init__.py, so it is recognised by its name.
    parent, separator, _ = file.rpartition(f"/{(error.name or '').partition('.')[0]}/")
    return parent + separator.rstrip("/") if separator else None


def _import_file(file: str) -> Any:
    """Import `file` as a top-level module or, if its imports require that, as a module of its package."""
    spec = importlib.util.spec_from_file_location(_choose_module_name(file), file)
    if not (spec and spec.loader):
        raise ImportError("it is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        if not (package_directory := _find_package_directory(file, error)):
            raise
        del sys.modules[spec.name]
        root = os.path.dirname(package_directory)
        # Remove the file's directory from sys.path, or siamfc/siamfc.py would shadow the package siamfc.
        sys.path[:] = [entry for entry in sys.path if entry not in (os.path.dirname(file), root)] + [root]
        return importlib.import_module(os.path.relpath(file, root).removesuffix(".py").replace(os.sep, "."))
    return module


def load_tracker_class(tracker_spec: TrackerSpec) -> Any:
    module_name, _, class_name = (tracker_spec.entry or "").partition(":")
    if tracker_spec.import_root and tracker_spec.import_root not in sys.path:
        # Append it, so that the host's packages never shadow those of a Docker image.
        sys.path.append(tracker_spec.import_root)
        sys.dont_write_bytecode = True
    if module_name:
        return pkgutil.resolve_name(f"{module_name}:{class_name}")
    if (tracker_spec.source_file or "").endswith(PICKLE_SUFFIX):
        with open(tracker_spec.source_file or "", "rb") as file:
            return pickle.load(file)
    return getattr(_import_file(tracker_spec.source_file or ""), class_name)


def create_tracker(tracker_spec: TrackerSpec, origin: int = 0) -> Tracker:
    """Create a tracker. `origin` is the dataset's coordinate of the top-left pixel, which toolkit adapters need."""
    if tracker_spec.import_root:
        tracker = toolkit_adapters.construct_tracker(load_tracker_class(tracker_spec), tracker_spec.parameters)
        if isinstance(tracker, toolkit_adapters.ToolkitAdapter):
            tracker.origin = origin
        return cast(Tracker, tracker)
    info = TRACKERS[tracker_spec.name]
    if info.entry:
        return cast(Tracker, load_tracker_class(tracker_spec)(**dict(info.default_overrides) | tracker_spec.parameters))
    return cast(Tracker, _create_opencv_tracker(info, tracker_spec.parameters))


def convert_frame(tracker: Tracker, frame: ImageArray, path: str | None = None) -> Any:
    """Return the BGR `frame` in the input format of `tracker`. `path` is a file with identical pixels, if any."""
    return tracker.convert_frame(frame, path) if isinstance(tracker, toolkit_adapters.ToolkitAdapter) else frame


def uses_subprocess(tracker: Tracker) -> bool:
    return isinstance(tracker, toolkit_adapters.ToolkitAdapter) and tracker.runs_in_subprocess


def initialise_tracker(tracker: Tracker, frame: ImageArray, box: Box) -> None:
    """Initialise `tracker`. Call this only once per tracker, because a second `init` corrupts KCF's heap."""
    if tracker.init(frame, box) is False:
        raise ValueError(f"the tracker refused to start from the box {box}")


def prepare_initial_box(tracker: Tracker, frame: ImageArray, box: Box) -> Box:
    """Clip `box` to `frame`, because MIL raises otherwise, and round it to integers for OpenCV's trackers."""
    if isinstance(tracker, toolkit_adapters.ToolkitAdapter):
        return box  # The tracker's toolkit would not clip it either.
    height, width = frame.shape[:2]
    left, top = max(box[0], 0), max(box[1], 0)
    clipped_box = (left, top, min(box[2] + box[0] - left, width - left), min(box[3] + box[1] - top, height - top))
    if clipped_box[2] < 1 or clipped_box[3] < 1:
        raise ValueError(f"the first box {box} has no whole pixel in the {width}x{height} frame")
    # The legacy API accepts fractional coordinates, but Boosting then crashes in its first update.
    if isinstance(tracker, cv2.Tracker | cv2.legacy.Tracker):
        x, y = round(left), round(top)
        return (x, y, min(round(clipped_box[2]), width - x), min(round(clipped_box[3]), height - y))
    return clipped_box


def _is_box_and_confidence(result: Any) -> bool:
    return isinstance(result, tuple | list) and len(result) == 2 and np.shape(result[0]) == (4,)


def _unpack_update_result(result: Any) -> tuple[Any, Any]:
    if _is_box_and_confidence(result):
        return True, result[0]
    return (result[0], result[1]) if result is not None and len(result) in (2, 3) else (True, result)


def extract_box(result: Any) -> Box | None:
    """Return the box in `result`, the return value of `update`, or None if the target is lost."""
    try:
        is_found, box = _unpack_update_result(result)
        if not is_found or box is None:
            return None
        x, y, width, height = map(float, box)
    except (TypeError, ValueError):
        raise TypeError(f"update must return (found, (x, y, w, h)), a box or None, not {result!r:.80}") from None
    # The comparison with 1e12 also rejects a box with a NaN or infinite value.
    return (x, y, width, height) if width > 0 and height > 0 and abs(x) + abs(y) + width + height < 1e12 else None


def extract_confidence(tracker: Tracker, result: Any) -> float | None:
    """Return the value that follows the box in `result`, or else the tracker's `confidence` attribute."""
    is_returned = (isinstance(result, tuple | list) and len(result) == 3) or _is_box_and_confidence(result)
    value = result[-1] if is_returned else getattr(tracker, "confidence", None)
    try:
        return None if value is None else float(value)
    except (TypeError, ValueError):
        return None  # A custom tracker's attribute can have any type.
