"""Crops fixed-size patches and extracts HOG-like features, at a cost that is independent of frame and box size."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# The search window is resampled to a square patch. A cell is a 2x2 block of its pixels, with one value per feature.
PATCH_SIDE_PX, CELLS_PER_SIDE = 64, 32  # the search window's side, in pixels and in cells
CELL_OFFSETS = np.arange(CELLS_PER_SIDE) - (CELLS_PER_SIDE - 1) / 2  # from the window's centre, in cells
ORIENTATION_COUNT = 8
# A gradient contributes to an orientation bin in proportion to max(cos(angle between them) - this threshold, 0), so
# each gradient contributes to about two bins.
ORIENTATION_SELECTIVITY = 0.7
# Gradients are divided by the local mean magnitude plus a floor that suppresses noise, and are then clipped.
NORMALISATION_WINDOW_PX = 7
NOISE_FLOOR = 5.0
MAX_NORMALISED_GRADIENT = 1.5

_ANGLES = np.arange(ORIENTATION_COUNT) * 2 * np.pi / ORIENTATION_COUNT
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.full(ORIENTATION_COUNT, -ORIENTATION_SELECTIVITY)])
_DIRECTIONS = (_DIRECTIONS / (2 * (1 - ORIENTATION_SELECTIVITY))).astype(np.float32)


def crop_patch(
    image: Array, x: float, y: float, width: float, height: float, size: int, padding: Sequence[float] | None = None
) -> Array:
    """Return the `width` by `height` region centred on (`x`, `y`), resampled to BGR of shape (size, size, 3).

    Pixels outside `image` have the colour `padding`, or replicate the border if it is None.
    """
    scale_x, scale_y = width / size, height / size
    centre = (size - 1) / 2
    patch_to_image = np.array([[scale_x, 0, x - scale_x * centre], [0, scale_y, y - scale_y * centre]])
    border = cv2.BORDER_CONSTANT if padding else cv2.BORDER_REPLICATE
    patch = cv2.warpAffine(
        image, patch_to_image, (size, size), None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, border, padding or (0,)
    )
    # Converting the patch is cheaper than converting the frame.
    if patch.ndim == 2:
        return cv2.cvtColor(patch, cv2.COLOR_GRAY2BGR)
    return patch if patch.shape[2] == 3 else cv2.cvtColor(patch, cv2.COLOR_BGRA2BGR)


class GradientExtractor:
    """Computes gradient orientation histograms. It reuses its buffers, as allocation costs as much as computation."""

    def __init__(self) -> None:
        self._planes = np.empty((3, PATCH_SIDE_PX, PATCH_SIDE_PX), np.float32)
        self._votes = np.empty((ORIENTATION_COUNT * PATCH_SIDE_PX, PATCH_SIDE_PX), np.float32)

    def __call__(self, patch: Array, out: Array) -> None:
        """Write the channels of `patch` to `out`, of shape (ORIENTATION_COUNT * CELLS_PER_SIDE, CELLS_PER_SIDE)."""
        planes, votes = self._planes, self._votes
        grey = cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY)
        dx = cv2.Sobel(grey, cv2.CV_32F, 1, 0, planes[0], 1)
        dy = cv2.Sobel(grey, cv2.CV_32F, 0, 1, planes[1], 1)
        # With Intel's IPP, the rounding of cv2.magnitude depends on memory alignment, which is not reproducible.
        magnitude = np.sqrt(dx * dx + dy * dy, planes[2])
        contrast: Array = cv2.blur(magnitude, (NORMALISATION_WINDOW_PX, NORMALISATION_WINDOW_PX))
        contrast += NOISE_FLOOR
        planes /= cv2.max(contrast, magnitude * (1 / MAX_NORMALISED_GRADIENT))
        np.dot(_DIRECTIONS, planes.reshape(3, -1), votes.reshape(ORIENTATION_COUNT, -1))
        cv2.threshold(votes, 0, 0, cv2.THRESH_TOZERO, votes)
        cv2.resize(votes, (CELLS_PER_SIDE, ORIENTATION_COUNT * CELLS_PER_SIDE), out, interpolation=cv2.INTER_AREA)
