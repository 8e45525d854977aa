"""Decode and resize frames. OpenCV is imported lazily, because a supervisor rarely needs it and has little memory."""

import numpy as np

from kit.base.array_types import ImageArray
from kit.base.limits import MAX_IMAGE_PIXELS

# For frames of more than 8 bits: the intensities that map to black and to white.
IntensityLevels = tuple[float, float]


class FrameError(Exception):
    """A frame cannot be used. It is not a KitError, since importing that would add to every worker's memory."""


def decode_image(path: str, grey: bool = False, keep_depth: bool = False) -> ImageArray:
    """Return the image at `path` as BGR, or as one channel if `grey` is set.

    The file's own channel count is ignored, because some trackers, such as KCF, fail on a single channel.
    """
    import cv2

    # imread silently pads a truncated JPEG with grey, whereas imdecode rejects it.
    with open(path, "rb") as file:
        content = np.frombuffer(file.read(), np.uint8)
    flags = (cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR) | (cv2.IMREAD_ANYDEPTH if keep_depth else 0)
    try:
        image = cv2.imdecode(content, flags)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise
        image = None
    if image is None:
        limit = f"{MAX_IMAGE_PIXELS >> 20} megapixels"
        raise FrameError(f"{path} cannot be decoded: it is damaged, not an image, or over {limit}. Replace it.")
    return image


def to_8_bits(image: ImageArray, levels: IntensityLevels | None) -> ImageArray:
    import cv2

    if image.dtype == np.uint8:
        return image
    black, white = levels or (0, 65535)
    gain = 255 / (white - black)
    return cv2.addWeighted(image, gain, image, 0, -black * gain, dtype=cv2.CV_8U)


def read_image(path: str, grey: bool = False, levels: IntensityLevels | None = None) -> ImageArray:
    """Return the image at `path` with 8 bits per channel. `levels` are the values that map to 0 and 255."""
    return to_8_bits(decode_image(path, grey, keep_depth=levels is not None), levels)


def resize_image(image: ImageArray, scale: float) -> ImageArray:
    import cv2

    if scale == 1:
        return image
    size = (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
