"""Geometry of VOT's rotated boxes and masks. Outlines have shape (frames, 8): the x and y of four corners.

The overlap uses only NumPy because the supervisor scores runs in the Docker image, which has no Shapely. OpenCV's
`intersectConvexConvex` has only 32-bit precision, and importing OpenCV would increase the supervisor's memory.
"""

from collections.abc import Sequence

import numpy as np

from kit.base.array_types import FloatArray

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
# One outline is shrunk by this fraction, so that no edge lies exactly on another.
_SHRINK_FRACTION = 1e-7


def convert_boxes_to_outlines(boxes: FloatArray) -> FloatArray:
    return np.asarray(boxes[:, None, :2] + _UNIT_SQUARE * boxes[:, None, 2:4]).reshape(-1, 8)


def decode_mask_box(values: Sequence[float]) -> list[float]:
    """Return the bounding box (x, y, w, h) of a run-length encoded VOT mask, or four NaNs if it is empty.

    `values` holds the region's x, y, w and h, then the alternating lengths of background and target spans.
    """
    if len(values) < 4 or not all(value >= 0 for value in values[2:]) or sum(values[4:]) > values[2] * values[3]:
        raise ValueError("its mask does not fit its declared width and height")
    width = values[2]
    span_ends = np.cumsum(values[4:])
    last_pixels = span_ends[1::2] - 1
    first_pixels = span_ends[::2][: len(last_pixels)]
    first_pixels, last_pixels = (
        first_pixels[last_pixels >= first_pixels],
        last_pixels[last_pixels >= first_pixels],
    )  # Drop the empty spans.
    if not len(first_pixels):
        return [np.nan] * 4
    crosses_rows = (first_pixels // width != last_pixels // width).any()
    left, right = (0, width - 1) if crosses_rows else ((first_pixels % width).min(), (last_pixels % width).max())
    top, bottom = first_pixels[0] // width, last_pixels[-1] // width
    return [values[0] + left, values[1] + top, right - left + 1, bottom - top + 1]


def compute_bounding_box(points: FloatArray) -> list[float]:
    return [*points.min(axis=0), *np.ptp(points, axis=0)]


def _compute_cross_product(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.asarray(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])


def _normalise_winding(corners: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return `corners`, shape (frames, 4, 2), ordered so that the signed areas are positive, and the areas."""
    signed_area = _compute_cross_product(corners, np.roll(corners, -1, axis=1)).sum(axis=1) / 2
    return np.where(signed_area[:, None, None] < 0, corners[:, ::-1], corners), abs(signed_area)


def _compute_clipped_edge_area(corners: FloatArray, clip_corners: FloatArray) -> FloatArray:
    """Return the signed area that the edges of `corners`, clipped to `clip_corners`, sweep about the origin."""
    edges, clip_edges = (np.roll(polygon, -1, axis=1) - polygon for polygon in (corners, clip_corners))
    # Depth is a point's signed distance from a clipping edge, times that edge's length. It is positive inside.
    # For each edge and clipping edge, compute the depth of the edge's start, and the change from its start to its end.
    start_depth = _compute_cross_product(clip_edges[:, None], corners[:, :, None] - clip_corners[:, None])
    depth_change = _compute_cross_product(clip_edges[:, None], edges[:, :, None])
    crossing = np.divide(-start_depth, depth_change, out=np.zeros_like(start_depth), where=depth_change != 0)
    entry_fraction = (
        np.where(depth_change > 0, crossing, np.where((depth_change == 0) & (start_depth < 0), 1, 0))
        .max(axis=2)
        .clip(0, 1)
    )
    exit_fraction = np.where(depth_change < 0, crossing, 1).min(axis=2).clip(0, 1)
    return np.asarray(
        (np.maximum(exit_fraction - entry_fraction, 0) * _compute_cross_product(corners, edges)).sum(axis=1) / 2
    )


def compute_outline_overlap(outlines: FloatArray, truth: FloatArray) -> FloatArray:
    """Return the IoU of convex outlines, shape (frames,). It is 0 where either outline is missing or empty."""
    is_known = ~np.isnan(outlines + truth).any(axis=1, keepdims=True)
    corners, truth_corners = (np.where(is_known, polygon, 0).reshape(-1, 4, 2) for polygon in (outlines, truth))
    centre = truth_corners.mean(axis=1, keepdims=True)
    corners, area = _normalise_winding(corners - centre)
    truth_corners, truth_area = _normalise_winding((truth_corners - centre) * (1 - _SHRINK_FRACTION))
    intersection = _compute_clipped_edge_area(corners, truth_corners) + _compute_clipped_edge_area(
        truth_corners, corners
    )
    is_overlapping = (area > 0) & (truth_area > 0) & (intersection > _SHRINK_FRACTION * truth_area)
    return np.asarray(
        np.divide(intersection, area + truth_area - intersection, out=np.zeros(len(corners)), where=is_overlapping)
    )
