"""Matches descriptors between two frames by nearest neighbour, and estimates a homography from the matches."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from kit.base.array_types import FloatArray, ImageArray

RANSAC_ITERATIONS = 1000
RANSAC_CONFIDENCE = 0.995
DCT_FREQUENCY_COUNT = 5  # per axis, which gives 15 basis functions
# Pruning skips the pairs of patches that a lower bound on their distance excludes. Exhaustive search is faster for a
# smaller patch size, for fewer points, or if more candidates remain per point.
MIN_PRUNED_SIZE = 9
MIN_PRUNED_POINTS = 100
MAX_CANDIDATES_PER_POINT = 40
ROUNDING_TOLERANCE = 1e-4  # far above the relative error of these float32 sums


class Matches(NamedTuple):
    nearest_indices: NDArray[np.intp]  # for each point of the first frame, an index into the second
    distances: ImageArray


def match_descriptors(first: ImageArray, second: ImageArray, patch_size: int = 0) -> Matches:
    """Return the nearest row of `second` for each row of `first`, without a ratio test.

    The distance is Hamming for uint8 descriptors, and otherwise squared Euclidean.
    """
    if first.dtype == np.uint8:
        distance, nearest = cv2.batchDistance(first, second, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1)
        return Matches(nearest.ravel().astype(np.intp), distance.ravel())
    is_worth_pruning = patch_size >= MIN_PRUNED_SIZE and min(len(first), len(second)) >= MIN_PRUNED_POINTS
    if is_worth_pruning and (matches := _match_patches(first, second, patch_size)):
        return matches
    # As one matrix product this is several times faster than OpenCV's matcher.
    partial_distances = (first * np.float32(-2)) @ second.T
    partial_distances += _compute_row_dot_products(second, second)
    nearest = partial_distances.argmin(axis=1)
    return Matches(nearest, partial_distances[np.arange(len(first)), nearest] + _compute_row_dot_products(first, first))


def _compute_row_dot_products(first: ImageArray, second: ImageArray) -> ImageArray:
    return np.asarray(np.einsum("ij,ij->i", first, second))


@cache
def _build_dct_basis(size: int) -> ImageArray:
    """Return the lowest-frequency DCT basis functions of a `size` by `size` patch, as orthonormal columns."""
    cosines = np.linalg.qr(np.cos(np.pi / size * np.outer(np.arange(size) + 0.5, np.arange(DCT_FREQUENCY_COUNT))))[0].T
    basis = [
        np.kron(cosines[y_frequency], cosines[x_frequency])
        for y_frequency in range(DCT_FREQUENCY_COUNT)
        for x_frequency in range(DCT_FREQUENCY_COUNT - y_frequency)
    ]
    return np.column_stack(basis).astype(np.float32)


def _compute_patch_embeddings(patches: ImageArray, squared_norms: ImageArray, size: int) -> ImageArray:
    """Return each patch's low-frequency DCT coefficients, followed by the norm of its residual.

    The distance between two embeddings is a lower bound on the distance between their patches.
    """
    coefficients = patches @ _build_dct_basis(size)
    return np.column_stack(
        [
            coefficients,
            np.sqrt(
                squared_norms * np.float32(1 + ROUNDING_TOLERANCE)
                - _compute_row_dot_products(coefficients, coefficients)
            ),
        ]
    )


def _match_patches(first: ImageArray, second: ImageArray, size: int) -> Matches | None:
    """Return the same matches as exhaustive search, comparing only the pairs that the embeddings cannot exclude.

    Return None if too many candidate pairs remain.
    """
    first_squares, second_squares = _compute_row_dot_products(first, first), _compute_row_dot_products(second, second)
    first_terms = np.column_stack(
        [_compute_patch_embeddings(first, first_squares, size) * np.float32(-2), np.ones_like(first_squares)]
    )
    second_terms = np.column_stack([_compute_patch_embeddings(second, second_squares, size), second_squares])
    # All distances below are squared, and omit the squared norm of the patch from `first`.
    lower_bounds = first_terms @ second_terms.T
    best_candidates = lower_bounds.argmin(axis=1)
    upper_bounds = second_squares[best_candidates] - 2 * _compute_row_dot_products(first, second[best_candidates])
    upper_bounds += ROUNDING_TOLERANCE * (first_squares + second_squares.max())
    rows, columns = np.divmod(np.flatnonzero(lower_bounds <= upper_bounds[:, None]), len(second))
    if len(rows) > MAX_CANDIDATES_PER_POINT * len(first):
        return None
    distances = second_squares[columns] - 2 * _compute_row_dot_products(
        first.take(rows, axis=0), second.take(columns, axis=0)
    )
    min_distances = np.minimum.reduceat(distances, np.searchsorted(rows, np.arange(len(first))))
    best_indices = np.flatnonzero(distances == min_distances[rows])
    return Matches(
        columns[best_indices[np.searchsorted(rows[best_indices], np.arange(len(first)))]], min_distances + first_squares
    )


def estimate_homography(
    first_xy: FloatArray, second_xy: FloatArray, matches: Matches, tolerance_px: float
) -> FloatArray | None:
    """Estimate the homography from `first_xy` to `second_xy` with PROSAC, or return None if that fails.

    Matches are ordered by distance. If several points have the same nearest neighbour, only the closest is used.
    """
    order = np.argsort(matches.distances, kind="stable")
    order = order[np.sort(np.unique(matches.nearest_indices[order], return_index=True)[1])]
    if len(order) < 4:
        return None
    source, target = first_xy[order].astype(np.float32), second_xy[matches.nearest_indices[order]].astype(np.float32)
    homography, _ = cv2.findHomography(
        source, target, cv2.USAC_PROSAC, tolerance_px, maxIters=RANSAC_ITERATIONS, confidence=RANSAC_CONFIDENCE
    )
    return None if homography is None else np.asarray(homography, float)
