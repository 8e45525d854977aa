"""Locates the target in a search window around its last position, or re-detects it in a wider region."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from kit.lite.colour import ColourModel
from kit.lite.correlation import CorrelationFilter, TrainingSample
from kit.lite.features import CELLS_PER_SIDE, ORIENTATION_COUNT, PATCH_SIDE_PX, Array, GradientExtractor, crop_patch
from kit.lite.fourier import compute_spectrum

# One target size is the square root of the box's area.
PADDING_FACTOR = 1.4  # added to the box's width and height to give the search window's, in target sizes
PEAK_WIDTH = 0.12  # the standard deviation of the desired Gaussian response, in target sizes
COLOUR_WEIGHT = 0.6  # of the colour model's response, relative to the filter's
# Four feature channels follow the orientations: brightness, two colour differences, and the colour model's likelihood.
BRIGHTNESS_GAIN = 2.0
CHROMA_GAIN = 2.5
LIKELIHOOD_GAIN = 0.6

_COLOUR_CHANNEL_GAINS = np.array([[BRIGHTNESS_GAIN], [CHROMA_GAIN], [CHROMA_GAIN]]) / 255
_BGR_TO_OPPONENT = (_COLOUR_CHANNEL_GAINS * [[0.114, 0.587, 0.299], [1, -1, 0], [0, -1, 1]]).astype(np.float32)
_MEAN_WEIGHTS = np.full((CELLS_PER_SIDE * CELLS_PER_SIDE, 1), 1 / CELLS_PER_SIDE**2, np.float32)
THUMBNAIL_SIDE_PX = 8
SEARCH_AREA_FACTOR = 6  # the re-detection region's width and height, as multiples of the box's


class Detection(NamedTuple):
    peak_response: float  # The filter is trained to respond with 1, and responds less to a new appearance.
    x: float  # the target's centre, in frame pixels
    y: float
    dx: float  # the offset from the window's centre, in cells
    dy: float
    spectrum: Array
    cells: Array  # the window in BGR, at one pixel per cell


def _interpolate_peak_offset(before: float, peak: float, after: float) -> float:
    """Return the sub-cell offset from `peak` to the vertex of the parabola through three adjacent samples."""
    return max(-0.5, min(0.5, 0.5 * (after - before) / max(2 * peak - before - after, 1e-6)))


class SearchWindow:
    """Locates the target at the peak of the sum of the correlation filter's and the colour model's responses.

    The window scales with the box, so the target always covers the same cells.
    """

    def __init__(self, frame: Array, x: float, y: float, width: float, height: float) -> None:
        target_size = math.sqrt(width * height)
        width_cells, height_cells = (
            CELLS_PER_SIDE * side / (side + PADDING_FACTOR * target_size) for side in (width, height)
        )
        self.target_cells = (width_cells, height_cells)
        self._gradient_extractor = GradientExtractor()
        self._channels = np.empty(((ORIENTATION_COUNT + 4) * CELLS_PER_SIDE, CELLS_PER_SIDE), np.float32)

        patch, cells = self._crop_window(frame, x, y, width, height)
        self.colour_model = ColourModel(width_cells, height_cells)
        self.colour_model.update_histograms(cells, 0, 0, learning_rate=1)
        self.initial_sample = TrainingSample.from_spectrum(
            self._compute_feature_spectrum(patch, cells, self.colour_model.compute_likelihood(cells))
        )
        sigma_cells = (PEAK_WIDTH * target_size * width_cells / width, PEAK_WIDTH * target_size * height_cells / height)
        self.correlation_filter = CorrelationFilter(self.initial_sample, self.target_cells, sigma_cells)

    def locate_target(self, frame: Array, x: float, y: float, width: float, height: float) -> Detection:
        patch, cells = self._crop_window(frame, x, y, width, height)
        likelihood = self.colour_model.compute_likelihood(cells)
        spectrum = self._compute_feature_spectrum(patch, cells, likelihood)
        response = self.correlation_filter.compute_response(spectrum)
        combined = cv2.scaleAdd(self.colour_model.compute_response(likelihood), COLOUR_WEIGHT, response)
        column, row = cv2.minMaxLoc(combined[1:-1, 1:-1])[3]
        neighbourhood = np.s_[row : row + 3, column : column + 3]
        (_, up, _), (left, peak, right), (_, down, _) = combined[neighbourhood].tolist()
        dx = column + 1 - CELLS_PER_SIDE // 2 + _interpolate_peak_offset(left, peak, right)
        dy = row + 1 - CELLS_PER_SIDE // 2 + _interpolate_peak_offset(up, peak, down)
        width_cells, height_cells = self.target_cells
        peak_response = max(map(max, response[neighbourhood].tolist()))
        return Detection(
            peak_response, x + dx * width / width_cells, y + dy * height / height_cells, dx, dy, spectrum, cells
        )

    def _crop_window(self, frame: Array, x: float, y: float, width: float, height: float) -> tuple[Array, Array]:
        width_cells, height_cells = self.target_cells
        patch = crop_patch(
            frame, x, y, width * CELLS_PER_SIDE / width_cells, height * CELLS_PER_SIDE / height_cells, PATCH_SIDE_PX
        )
        return patch, cv2.resize(patch, (CELLS_PER_SIDE, CELLS_PER_SIDE), interpolation=cv2.INTER_AREA)

    def _compute_feature_spectrum(self, patch: Array, cells: Array, likelihood: Array) -> Array:
        self._gradient_extractor(patch, self._channels[: ORIENTATION_COUNT * CELLS_PER_SIDE])
        colour_channels = self._channels[ORIENTATION_COUNT * CELLS_PER_SIDE :].reshape(4, -1)
        np.dot(_BGR_TO_OPPONENT, cells.astype(np.float32).reshape(-1, 3).T, colour_channels[:3])
        np.multiply(likelihood.ravel(), LIKELIHOOD_GAIN, colour_channels[3])
        colour_channels -= colour_channels.dot(_MEAN_WEIGHTS)
        return compute_spectrum(self._channels)


class Redetector:
    """Finds a candidate position by matching a thumbnail of the target against a wide, low-resolution region."""

    def __init__(self, frame: Array, x: float, y: float, width: float, height: float) -> None:
        oversampled = crop_patch(frame, x, y, width, height, 4 * THUMBNAIL_SIDE_PX)
        self._thumbnail = cv2.resize(
            oversampled, (THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX), interpolation=cv2.INTER_AREA
        ).astype(np.float32)
        self._tile_index = 0

    def update_thumbnail(self, detection: Detection, target_cells: tuple[float, float], learning_rate: float) -> None:
        centre = (CELLS_PER_SIDE - 1) / 2
        patch = crop_patch(
            detection.cells, centre + detection.dx, centre + detection.dy, *target_cells, THUMBNAIL_SIDE_PX
        )
        cv2.accumulateWeighted(patch, self._thumbnail, learning_rate)

    def search_near(self, frame: Array, x: float, y: float, width: float, height: float) -> tuple[float, float]:
        region = crop_patch(
            frame, x, y, width * SEARCH_AREA_FACTOR, height * SEARCH_AREA_FACTOR, THUMBNAIL_SIDE_PX * SEARCH_AREA_FACTOR
        ).astype(np.float32)
        column, row = cv2.minMaxLoc(cv2.matchTemplate(region, self._thumbnail, cv2.TM_CCOEFF_NORMED))[3]
        return (
            x + (column / THUMBNAIL_SIDE_PX - (SEARCH_AREA_FACTOR - 1) / 2) * width,
            y + (row / THUMBNAIL_SIDE_PX - (SEARCH_AREA_FACTOR - 1) / 2) * height,
        )

    def search_next_tile(self, frame: Array, width: float, height: float) -> tuple[float, float]:
        """Search one tile of `frame` per call, so that a larger frame needs more calls but no more time per call."""
        frame_height, frame_width = frame.shape[:2]
        column_count, row_count = (
            math.ceil(frame_width / width / (SEARCH_AREA_FACTOR - 1)),
            math.ceil(frame_height / height / (SEARCH_AREA_FACTOR - 1)),
        )
        self._tile_index += 1
        row, column = divmod(self._tile_index % (column_count * row_count), column_count)
        return self.search_near(
            frame, (column + 0.5) * frame_width / column_count, (row + 0.5) * frame_height / row_count, width, height
        )
