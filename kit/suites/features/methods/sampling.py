"""Keypoints in a form that lets any detector work with any descriptor, and the sampling of grids around them.

Square grids are sampled around all points at once, each at its point's scale and angle. Points are the last axis of
every grid array, so that a step along a grid covers one contiguous block of memory. NumPy is several times faster on
contiguous blocks.
"""

import math
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray, ImageArray

# Corner detectors report no scale, so their points are assigned this one.
CORNER_SIGMA = 2.0
# OpenCV's methods define a keypoint's size differently. These are the sizes for a sigma of 1.
SIZE_PER_SIGMA = {
    "dog": 2.0,
    "sift": 2.0,
    "akaze": 3.0,
    "orb": 31 / CORNER_SIGMA,
    "brisk": 12 / CORNER_SIGMA,
    "censure": 3.0,
}
CAMERA_BLUR_SIGMA = 0.5  # the blur that an input image is assumed to have, in pixels
LEVELS_PER_OCTAVE = 3


class Points(NamedTuple):
    xy: FloatArray  # shape (n, 2); pixel centres have integer coordinates
    sigma: FloatArray  # scale, in pixels
    angle: FloatArray  # radians from x towards y; NaN if the detector gives none
    strength: FloatArray

    def select_points(self, selection: NDArray[np.intp] | NDArray[np.bool_]) -> "Points":
        return Points(*(field[selection] for field in self))


class ScaleSpace:
    """A lazy Gaussian pyramid. Each blur level is computed once, at the lowest resolution that it needs."""

    def __init__(self, image: ImageArray) -> None:
        self._octaves: list[ImageArray] = [image.astype(np.float32)]
        self._levels: dict[int, tuple[ImageArray, int]] = {0: (self._octaves[0], 1)}

    def _compute_level(self, level: int) -> tuple[ImageArray, int]:
        """Return the image at blur `level`, and its downsampling factor."""
        if level not in self._levels:
            sigma = CAMERA_BLUR_SIGMA * 2 ** (level / LEVELS_PER_OCTAVE)
            octave = max(0, math.floor(math.log2(sigma / 1.2)))
            while len(self._octaves) <= octave:
                self._octaves.append(cv2.pyrDown(self._octaves[-1]))
            # Each pyrDown has already blurred by a sigma of one pixel of its input.
            remaining_sigma = math.sqrt(sigma**2 - CAMERA_BLUR_SIGMA**2 - (4**octave - 1) / 3) / 2**octave
            kernel_size = 2 * math.ceil(3 * remaining_sigma) + 1
            self._levels[level] = (
                cv2.GaussianBlur(self._octaves[octave], (kernel_size, kernel_size), remaining_sigma),
                2**octave,
            )
        return self._levels[level]

    def sample_grids(
        self, xy: FloatArray, size: int, spacing: FloatArray, angle: FloatArray, blur: FloatArray
    ) -> ImageArray:
        """Return a grid around each of the n points `xy`, with shape (size, size, n).

        Columns run along `angle`, and `spacing` and `blur` are in pixels. This is fastest if `blur` is sorted.
        """
        cos, sin = spacing * np.cos(angle), spacing * np.sin(angle)
        to_x, to_y = (np.array(rows, np.float32) for rows in ((cos, -sin, xy[:, 0]), (sin, cos, xy[:, 1])))
        levels = np.rint(LEVELS_PER_OCTAVE * np.log2(np.maximum(blur / CAMERA_BLUR_SIGMA, 1))).astype(int)
        grids = np.empty((size * size, len(xy)), np.float32)
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(levels)) + 1).tolist(), len(xy)]):
            image, downsampling = self._compute_level(int(levels[start]))
            map_x, map_y = (
                _compute_grid_offsets(size) @ (transform[:, start:end] / downsampling) for transform in (to_x, to_y)
            )
            cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, grids[:, start:end], cv2.BORDER_REPLICATE)
        return grids.reshape(size, size, -1)


@cache
def _compute_grid_offsets(size: int) -> ImageArray:
    """Return the homogeneous offset (x, y, 1) of each grid sample from the centre, with shape (size * size, 3)."""
    offsets = np.arange(size) - (size - 1) / 2
    return np.column_stack([np.tile(offsets, size), np.repeat(offsets, size), np.ones(size * size)]).astype(np.float32)


def compute_gaussian(size: int, sigma: float) -> FloatArray:
    return np.asarray(np.exp(-((np.arange(size) - (size - 1) / 2) ** 2) / (2 * sigma**2)))


@cache
def compute_gaussian_window(size: int, sigma: float) -> ImageArray:
    """Return a flattened 2D Gaussian, with shape (size * size, 1)."""
    return np.outer(compute_gaussian(size, sigma), compute_gaussian(size, sigma)).astype(np.float32).reshape(-1, 1)


def _as_matrix(grids: ImageArray) -> ImageArray:
    return grids.reshape(len(grids), -1)


def subtract_grids(first: ImageArray, second: ImageArray) -> ImageArray:
    """Subtract two slices of grids. This uses OpenCV, because NumPy would first copy each slice through a buffer."""
    return cv2.subtract(_as_matrix(first), _as_matrix(second)).reshape(first.shape)


def add_grids(first: ImageArray, second: ImageArray) -> ImageArray:
    return cv2.add(_as_matrix(first), _as_matrix(second)).reshape(first.shape)


def pool_samples(samples: ImageArray, weights: ImageArray) -> ImageArray:
    """Pool `samples` of shape (size, size, n) to shape (windows * windows, n).

    Each output is a weighted sum over one window, which is a spatial cell of the descriptor.
    `weights` has shape (windows, size), and is applied vertically and then horizontally.
    """
    windows, size = weights.shape
    by_row = (weights @ samples.reshape(size, -1)).reshape(windows, size, -1)
    return np.asarray(weights @ by_row).reshape(windows**2, -1)


def to_polar(dx: ImageArray, dy: ImageArray) -> tuple[ImageArray, ImageArray]:
    """Return magnitudes, and angles in turns from 0 to 1, each with shape (samples, n)."""
    magnitude, angle = cv2.cartToPolar(dx.reshape(-1, dx.shape[-1]), dy.reshape(-1, dy.shape[-1]))
    angle *= np.float32(1 / (2 * np.pi))
    return magnitude, angle


def compute_histograms(turns: ImageArray, bins: int, *weights: ImageArray) -> list[FloatArray]:
    """Return one (bins, n) histogram of `turns` (angles from 0 to 1) for each array in `weights`.

    `turns` and each array have shape (samples, n). Each sample votes for its nearest bin.
    """
    point_count = turns.shape[1]
    nearest_bins = (turns * bins + 0.5).astype(np.int32)
    flat_indices: NDArray[np.intp] = (
        (nearest_bins * point_count + np.arange(point_count, dtype=np.int32)).ravel().astype(np.intp)
    )
    histograms = []
    for sample_weights in weights:
        votes = np.asarray(np.bincount(flat_indices, sample_weights.ravel(), (bins + 1) * point_count), float).reshape(
            -1, point_count
        )
        votes[0] += votes[bins]  # A full turn wraps around to bin 0.
        histograms.append(votes[:bins])
    return histograms


def normalise_rows(vectors: ImageArray) -> ImageArray:
    return np.asarray(vectors / np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-6)[:, None])


def as_rows(by_point: ImageArray) -> ImageArray:
    """Convert an array whose last axis is the points to a matrix with one row per point."""
    return cv2.transpose(by_point.reshape(-1, by_point.shape[-1]))
