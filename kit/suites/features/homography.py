"""Geometry of a planar target.

The scored area is the rectangle of the target in which features are evaluated. A frame's ground truth is the homography
from its pixels to coordinates in which the scored area is the unit square.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kit.base.array_types import FloatArray

UNIT_CORNERS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])

# The paper's target, in millimetres: its size, the markers' centres clockwise from the top left, and the scored area.
BOARD_SIZE_MM = (355, 292)
MARKER_CENTRES_MM = np.array([[12.7, 12.7], [342.9, 12.7], [342.9, 279.4], [12.7, 279.4]])
SCORED_AREA_MM = (76.2, 76.2, 279.4, 215.9)


def build_unit_square_transform(left: float, top: float, right: float, bottom: float) -> FloatArray:
    width, height = right - left, bottom - top
    return np.array([[1 / width, 0, -left / width], [0, 1 / height, -top / height], [0, 0, 1]])


def project_points(homography: FloatArray, points: ArrayLike) -> FloatArray:
    """Apply `homography` to `points` of shape (n, 2), and return an array of the same shape."""
    homogeneous = np.asarray(points, float) @ homography[:, :2].T + homography[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(homogeneous[:, :2] / homogeneous[:, 2:])


def compute_jacobians(homography: FloatArray, points: FloatArray) -> FloatArray:
    """Return the Jacobian of `homography` at each of the (n, 2) `points`, with shape (n, 2, 2)."""
    depth = points @ homography[2, :2] + homography[2, 2]
    return np.asarray(
        (homography[:2, :2] - project_points(homography, points)[:, :, None] * homography[2, :2]) / depth[:, None, None]
    )


def is_in_unit_square(points: FloatArray) -> NDArray[np.bool_]:
    return np.asarray(((points >= 0) & (points <= 1)).all(axis=1))


def compute_corner_error_px(estimate: FloatArray, truth: FloatArray, corners: FloatArray) -> float:
    return float(np.linalg.norm(project_points(estimate, corners) - project_points(truth, corners), axis=1).mean())
