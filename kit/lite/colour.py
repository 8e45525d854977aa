"""A colour-histogram model of target and background, which is robust to deformation of the target.

It follows the Staple tracker (Bertinetto and others, 2016). Cells are defined in `kit.lite.features`.
"""

import cv2
import numpy as np

from kit.lite.features import CELL_OFFSETS, CELLS_PER_SIDE, Array
from kit.lite.fourier import RESPONSE_SHIFTS

BIN_COUNT = 16**3
INNER_BOX_FRACTION = 0.8  # The target histogram omits the box's border, which is often background.
# A lookup table from OpenCV's BGR555 (five bits per channel) to a bin index (four bits per channel).
_BGR555_VALUES = np.arange(1 << 15)
_BIN_BY_BGR555 = (_BGR555_VALUES >> 1 & 15 | _BGR555_VALUES >> 6 << 4 & 240 | _BGR555_VALUES >> 11 << 8).astype(
    np.uint16
)
_ZERO_SHIFT_INDEX = CELLS_PER_SIDE // 2


def _compute_bin_indices(cells: Array) -> Array:
    return _BIN_BY_BGR555.take(cv2.cvtColor(cells, cv2.COLOR_BGR2BGR555).view(np.uint16)[:, :, 0])


def _compute_box_coverage(length: float) -> Array:
    """Return, indexed by (shift, cell), the fraction of each cell that a box side of `length` cells covers."""
    return np.asarray(np.clip(length / 2 + 0.5 - abs(CELL_OFFSETS - RESPONSE_SHIFTS[:, None]), 0, 1), np.float32)


class ColourModel:
    """Target and background histograms for a target whose `width` and `height` are in cells."""

    def __init__(self, width: float, height: float) -> None:
        self._coverage_y, self._coverage_x = _compute_box_coverage(height), _compute_box_coverage(width)
        self._inner_coverage_y, self._inner_coverage_x = (
            _compute_box_coverage(INNER_BOX_FRACTION * height),
            _compute_box_coverage(INNER_BOX_FRACTION * width),
        )
        self._mean_weights_y, self._mean_weights_x = (
            coverage / coverage[_ZERO_SHIFT_INDEX].sum() for coverage in (self._coverage_y, self._coverage_x)
        )
        self._mean_weights_x = self._mean_weights_x.T.copy()
        self._target_histogram, self._background_histogram, self._likelihood_by_bin = np.zeros(
            (3, BIN_COUNT), np.float32
        )

    def compute_likelihood(self, cells: Array) -> Array:
        """Return, for each of the BGR `cells`, the probability that its colour belongs to the target."""
        return np.asarray(self._likelihood_by_bin.take(_compute_bin_indices(cells)))

    def compute_response(self, likelihood: Array) -> Array:
        """Return the response map: the mean of `likelihood` inside the box at each shift."""
        return np.asarray(self._mean_weights_y.dot(likelihood).dot(self._mean_weights_x))

    def update_histograms(self, cells: Array, dx: float, dy: float, learning_rate: float) -> None:
        column, row = _ZERO_SHIFT_INDEX + round(dx), _ZERO_SHIFT_INDEX + round(dy)
        target_weights = self._inner_coverage_y[row, :, None] * self._inner_coverage_x[column]
        background_weights = 1 - self._coverage_y[row, :, None] * self._coverage_x[column]
        bins = _compute_bin_indices(cells).ravel().astype(np.intp)
        for histogram, weights in (
            (self._target_histogram, target_weights),
            (self._background_histogram, background_weights),
        ):
            histogram *= 1 - learning_rate
            np.add.at(histogram, bins, weights.ravel() * (learning_rate / weights.sum()))
        # The constants keep the likelihood of an unseen colour at 0, and prevent decayed bins from becoming denormal.
        self._target_histogram += 1e-12
        self._background_histogram += 1e-4 * learning_rate
        self._likelihood_by_bin = self._target_histogram / (self._target_histogram + self._background_histogram)
