"""Determines the image type that a got10k tracker expects.

got10k's `Tracker.track` passes PIL images to `init` and `update`. A subclass can override it to pass another type,
such as RGB arrays in SiamFC. To find that type, this module calls the overriding `track` on a sample file, and aborts
the call when it reaches `init`.
"""

import copy
import tempfile
from collections.abc import Callable
from typing import IO, Any, NoReturn

import cv2
import numpy as np

from kit.base.array_types import ImageArray

ImageConverter = Callable[[ImageArray, str | None], Any]
SAMPLE_SHAPE = (48, 64, 3)
SAMPLE_BGR = (40, 120, 200)
SAMPLE_BOX = (9.0, 9.0, 16.0, 16.0)
JPEG_TOLERANCE = 8


class _InitReached(BaseException):
    """Aborts `track`, and holds the image passed to `init`. As a BaseException, it bypasses `except Exception`."""


def _raise_init_reached(*arguments: Any, **keywords: Any) -> NoReturn:
    raise _InitReached([*arguments, *keywords.values()][0])


def _load_image_with_track(tracker: Any, path: str) -> Any:
    """Return the image that `tracker.track` passes to `init` for the file `path`."""
    tracker_copy = copy.copy(tracker)
    tracker_copy.init = _raise_init_reached
    try:
        tracker_copy.track([path, path], np.array(SAMPLE_BOX))
    except _InitReached as reached:
        return reached.args[0]
    raise TypeError("the tracker's track() does not call init()")


def _write_temporary_image(frame: ImageArray, suffix: str) -> IO[bytes]:
    file = tempfile.NamedTemporaryFile(suffix=suffix)  # noqa: SIM115 (the caller closes it)
    file.write(cv2.imencode(suffix, frame)[1].tobytes())
    file.flush()
    return file


def _create_pil_converter() -> ImageConverter:
    from PIL import Image

    return lambda frame, _: Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))


def _create_track_converter(tracker: Any) -> ImageConverter:
    """Return a converter that lets `tracker.track` load each frame, for types such as greyscale images or tensors."""

    def convert_image(frame: ImageArray, path: str | None) -> Any:
        if path:
            return _load_image_with_track(tracker, path)
        with _write_temporary_image(frame, ".png") as file:
            return _load_image_with_track(tracker, file.name)

    return convert_image


def _is_sample(image: Any, colour: tuple[int, ...]) -> bool:
    pixels = np.asarray(image)
    return (
        pixels.shape == SAMPLE_SHAPE and pixels.dtype == np.uint8 and np.allclose(pixels, colour, atol=JPEG_TOLERANCE)
    )


def select_image_converter(tracker: Any) -> ImageConverter:
    """Return a function from a BGR frame and its path, if it has one, to the image that `tracker` expects."""
    if tracker.track.__module__ == "got10k.trackers":
        return _create_pil_converter()
    with _write_temporary_image(np.full(SAMPLE_SHAPE, SAMPLE_BGR, np.uint8), ".jpg") as file:
        try:
            image = _load_image_with_track(tracker, file.name)
        except Exception:
            return _create_pil_converter()  # got10k's VOT experiment bypasses `track`, and passes PIL images.
        if type(image).__module__.startswith("PIL.") and _is_sample(image, SAMPLE_BGR[::-1]):
            return _create_pil_converter()
    if isinstance(image, np.ndarray) and _is_sample(image, SAMPLE_BGR[::-1]):
        return lambda frame, _: cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
    if isinstance(image, np.ndarray) and _is_sample(image, SAMPLE_BGR):
        return lambda frame, _: frame
    return _create_track_converter(tracker)
