"""SURF's orientation and descriptor, after Bay, Ess, Tuytelaars and Van Gool.

Lengths are in units of the keypoint's scale, `Points.sigma`, which is also the spacing of the samples.
"""

import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.suites.features.methods.sampling import (
    Points,
    ScaleSpace,
    add_grids,
    as_rows,
    compute_gaussian,
    compute_gaussian_window,
    compute_histograms,
    normalise_rows,
    pool_samples,
    subtract_grids,
    to_polar,
)

# This blur approximates the mean over a square with a side of one sigma.
SAMPLE_BLUR_SIGMA = 0.4
ORIENTATION_RADIUS = 6
ORIENTATION_WAVELET_SIZE = 4
ORIENTATION_SIGMA = 2.5
ORIENTATION_BINS = 72
SECTOR_BINS = 12  # 60 degrees
WINDOWS_PER_SIDE = 4
SAMPLES_PER_WINDOW_SIDE = 5
DESCRIPTOR_WAVELET_SIZE = 2
DESCRIPTOR_SIGMA = 3.3


def _compute_haar_responses(
    space: ScaleSpace, points: Points, angle: FloatArray, grid_size: int, wavelet_size: int
) -> tuple[ImageArray, ImageArray]:
    """Return the x and y Haar responses, each with shape (grid_size, grid_size, n). `wavelet_size` is 2 or 4."""
    quadrants = space.sample_grids(
        points.xy, grid_size + wavelet_size - 1, points.sigma, angle, points.sigma * SAMPLE_BLUR_SIGMA
    )
    if (half := wavelet_size // 2) == 2:
        quadrants = add_grids(quadrants[1:], quadrants[:-1])
        quadrants = add_grids(quadrants[:, 1:], quadrants[:, :-1])
    diagonal = subtract_grids(quadrants[half:, half:], quadrants[:-half, :-half])
    antidiagonal = subtract_grids(quadrants[:-half, half:], quadrants[half:, :-half])
    return diagonal + antidiagonal, diagonal - antidiagonal


def compute_surf_orientations(space: ScaleSpace, points: Points) -> FloatArray:
    """Return each point's orientation in radians: the direction of the sector with the longest summed response."""
    grid_size = 2 * ORIENTATION_RADIUS + 1
    point_count = len(points.xy)
    window = compute_gaussian_window(grid_size, ORIENTATION_SIGMA)
    in_circle = window[:, 0] >= window[ORIENTATION_RADIUS, 0]
    responses = _compute_haar_responses(space, points, np.zeros(point_count), grid_size, ORIENTATION_WAVELET_SIZE)
    dx, dy = (response.reshape(-1, point_count)[in_circle] * window[in_circle] for response in responses)
    sum_x, sum_y = map(_sum_sectors, compute_histograms(to_polar(dx, dy)[1], ORIENTATION_BINS, dx, dy))
    longest = (sum_x**2 + sum_y**2).argmax(axis=0), np.arange(point_count)
    return np.asarray(np.arctan2(sum_y[longest], sum_x[longest]))


def _sum_sectors(histograms: FloatArray) -> FloatArray:
    """Return, for each bin, the sum over the `SECTOR_BINS` bins that start at it."""
    cumulative = np.cumsum(np.vstack([histograms[-1:], histograms, histograms[: SECTOR_BINS - 1]]), axis=0)
    return np.asarray(cumulative[SECTOR_BINS:] - cumulative[:-SECTOR_BINS])


def describe_surf(image: ImageArray, points: Points) -> ImageArray:
    space = ScaleSpace(image)
    grid_size = WINDOWS_PER_SIDE * SAMPLES_PER_WINDOW_SIDE
    dx, dy = _compute_haar_responses(
        space, points, compute_surf_orientations(space, points), grid_size, DESCRIPTOR_WAVELET_SIZE
    )
    weights = (
        np.repeat(np.eye(WINDOWS_PER_SIDE), SAMPLES_PER_WINDOW_SIDE, axis=1)
        * compute_gaussian(grid_size, DESCRIPTOR_SIGMA)
    ).astype(np.float32)
    return normalise_rows(
        as_rows(np.array([pool_samples(response, weights) for response in (dx, dy, abs(dx), abs(dy))]))
    )
