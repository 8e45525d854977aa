"""Lowe's SIFT descriptor with any number of windows (spatial cells per side) and orientation bins.

OpenCV's implementation supports only 4x4 windows with 8 bins.
"""

from functools import cache

import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.suites.features.methods.sampling import (
    Points,
    ScaleSpace,
    as_rows,
    compute_gaussian,
    compute_gaussian_window,
    compute_histograms,
    normalise_rows,
    pool_samples,
    subtract_grids,
    to_polar,
)

# Lengths are in units of a point's sigma. The described region has Lowe's size for any number of windows.
REGION_SIGMAS = 12.0
SAMPLED_REGION_SIGMAS = 15.0
ORIENTATION_BINS = 36
ORIENTATION_SAMPLES = 13
ORIENTATION_SPACING = 0.7
ORIENTATION_SIGMA = 1.5
MAX_COMPONENT_VALUE = 0.2


def _compute_gradients(grids: ImageArray) -> tuple[ImageArray, ImageArray]:
    return to_polar(
        subtract_grids(grids[1:-1, 2:], grids[1:-1, :-2]), subtract_grids(grids[2:, 1:-1], grids[:-2, 1:-1])
    )


def _compute_orientations(space: ScaleSpace, points: Points) -> FloatArray:
    spacing = points.sigma * ORIENTATION_SPACING
    magnitude, turns = _compute_gradients(
        space.sample_grids(points.xy, ORIENTATION_SAMPLES + 2, spacing, np.zeros(len(points.xy)), points.sigma)
    )
    weights = magnitude * compute_gaussian_window(ORIENTATION_SAMPLES, ORIENTATION_SIGMA / ORIENTATION_SPACING)
    (votes,) = compute_histograms(turns, ORIENTATION_BINS, weights)
    votes = np.vstack([votes[-3:], votes, votes[:3]])
    for _ in range(6):  # circular binomial smoothing
        votes = votes[1:] + votes[:-1]
    peak = votes.argmax(axis=0)
    left_votes, peak_votes, right_votes = (
        votes[(peak + step) % ORIENTATION_BINS, np.arange(len(peak))] for step in (-1, 0, 1)
    )
    shift = 0.5 * (right_votes - left_votes) / np.maximum(2 * peak_votes - left_votes - right_votes, 1e-9)
    return np.asarray((peak + shift) * 2 * np.pi / ORIENTATION_BINS)


def assign_orientations(space: ScaleSpace, points: Points) -> Points:
    """Return `points` with each NaN angle set to the dominant gradient orientation, which OpenCV requires as input."""
    angle = points.angle.copy()
    if len(missing_indices := np.flatnonzero(np.isnan(angle))):
        missing_indices = missing_indices[np.argsort(points.sigma[missing_indices], kind="stable")]
        angle[missing_indices] = _compute_orientations(space, points.select_points(missing_indices))
    return points._replace(angle=angle)


@cache
def _compute_window_weights(windows: int, samples: int) -> ImageArray:
    """Return bilinear weights with a Gaussian falloff from the centre, with shape (windows, samples)."""
    offsets = (np.arange(samples) - (samples - 1) / 2) * SAMPLED_REGION_SIGMAS / samples
    centres = (np.arange(windows) - (windows - 1) / 2) * REGION_SIGMAS / windows
    bilinear = np.maximum(0, 1 - abs(offsets[:, None] - centres) * windows / REGION_SIGMAS)
    return np.ascontiguousarray(
        bilinear.T * compute_gaussian(samples, REGION_SIGMAS / 2 * samples / SAMPLED_REGION_SIGMAS), np.float32
    )


def describe_sift(image: ImageArray, points: Points, windows: int, bins: int) -> ImageArray:
    space = ScaleSpace(image)
    samples = max(20, 3 * windows)
    points = assign_orientations(space, points)
    grids = space.sample_grids(
        points.xy, samples + 2, points.sigma * SAMPLED_REGION_SIGMAS / samples, points.angle, points.sigma
    )
    magnitude, turns = _compute_gradients(grids)
    vectors = as_rows(
        _compute_orientation_histograms(magnitude, turns, bins, _compute_window_weights(windows, samples))
    )
    return normalise_rows(np.minimum(normalise_rows(vectors), MAX_COMPONENT_VALUE))


def _compute_orientation_histograms(
    magnitude: ImageArray, turns: ImageArray, bins: int, weights: ImageArray
) -> ImageArray:
    """Return histograms of shape (bins, windows * windows, n), splitting each gradient between its two nearest bins.

    A bin's weight is a triangular function of the angle, which is the second difference of the distances to three
    adjacent bins. Pooling is linear, so the distances are pooled first and differenced afterwards, which takes fewer
    passes over the samples.
    """
    position = turns * np.float32(bins) * magnitude
    total_magnitude = pool_samples(magnitude, weights)
    distances = [pool_samples(position, weights)]
    for _ in range(1, bins):
        position -= magnitude
        distances.append(pool_samples(abs(position), weights))
    # Every position lies between bin 0 and bin `bins` (a full turn), so the distance to a bin at or beyond either end
    # is linear in the position, and needs no further pooling.
    wrap_distance = bins * total_magnitude - distances[0]
    padded = np.array([distances[0] + total_magnitude, *distances, wrap_distance, wrap_distance + total_magnitude])
    histograms = (padded[:-2] + padded[2:]) / 2 - padded[1:-1]
    histograms[0] += histograms[bins]
    return np.asarray(histograms[:bins])
