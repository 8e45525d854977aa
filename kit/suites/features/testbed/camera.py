"""Simulates a camera that films the planar target of Gauglitz et al.

In this package, the board is that target: a flat, textured panel. A marker is the red ball at each of its corners.
"""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.data.noise import generate_random_bytes
from kit.suites.features.homography import BOARD_SIZE_MM, MARKER_CENTRES_MM, compute_jacobians, project_points

FRAME_SIZE_PX = (640, 480)
PIXELS_PER_MM = 2
BOARD_GREY = 200
WALL_GREY = 110
BALL_RADIUS_MM = 4.75
BALL_BGR = np.array([35, 30, 215])
EXPOSURE_FRACTION = 0.5  # the exposure time, as a fraction of the time between frames
# A frame is the mean of several images rendered at different times in its exposure, which simulates motion blur.
# These constants bound the number of images. The images also cycle through `SUBPIXEL_OFFSETS`, which prevents aliasing.
MIN_EXPOSURE_SAMPLES, MAX_EXPOSURE_SAMPLES = 4, 24
SUBPIXEL_OFFSETS = np.array([[-1, -3], [1, 3], [3, -1], [-3, 1]]) / 8
_BOARD_PIXELS_TO_MM = np.diag([1 / PIXELS_PER_MM, 1 / PIXELS_PER_MM, 1])


def make_board(texture: ImageArray) -> ImageArray:
    width, height = (side * PIXELS_PER_MM for side in BOARD_SIZE_MM)
    board = np.full((height, width, 3), BOARD_GREY, np.uint8)
    top, left = (height - texture.shape[0]) // 2, (width - texture.shape[1]) // 2
    board[top : top + texture.shape[0], left : left + texture.shape[1]] = np.clip(texture, 0, 255)
    return cv2.GaussianBlur(board, (5, 5), 0)  # Simulates lens blur.


def compute_marker_homography(markers: FloatArray) -> FloatArray:
    """Return the homography from board millimetres to frame pixels, for the (4, 2) pixel positions `markers`."""
    return np.asarray(
        cv2.getPerspectiveTransform(MARKER_CENTRES_MM.astype(np.float32), markers.astype(np.float32)), float
    )


def _draw_ball(image: ImageArray, centre: FloatArray, radius: float) -> None:
    """Draw a sphere, lit from the upper left, into `image` in place. It is circular from any viewpoint."""
    left, top = (max(0, int(coordinate - radius - 1)) for coordinate in centre)
    patch = image[top : max(0, int(centre[1] + radius + 3)), left : max(0, int(centre[0] + radius + 3))]
    rows, columns = np.indices(patch.shape[:2])
    x, y = (columns + left - centre[0]) / radius, (rows + top - centre[1]) / radius
    distance = np.sqrt(x**2 + y**2)
    coverage = np.clip((1 - distance) * radius + 0.5, 0, 1)[:, :, None]
    shading = np.clip(0.55 + 0.45 * np.sqrt(np.maximum(1 - distance**2, 0)) - 0.15 * (x + y), 0, 1.1)
    patch[:] = np.rint(patch * (1 - coverage) + coverage * shading[:, :, None] * BALL_BGR)


def _render_exposure_sample(board: ImageArray, markers: FloatArray) -> ImageArray:
    homography = compute_marker_homography(markers)
    image = cv2.warpPerspective(board, homography @ _BOARD_PIXELS_TO_MM, FRAME_SIZE_PX, borderValue=(WALL_GREY,) * 3)
    magnifications = np.linalg.svd(compute_jacobians(homography, MARKER_CENTRES_MM), compute_uv=False)[:, 0]
    for centre, magnification in zip(markers, magnifications, strict=True):
        _draw_ball(image, centre, round(BALL_RADIUS_MM * magnification, 3))
    return image


def render_frames(
    board: ImageArray, homographies: FloatArray, seed: int, frame_indices: range | None = None
) -> Iterator[ImageArray]:
    """Yield the BGR frames at `frame_indices`, or all frames by default.

    `homographies` has shape (n, 3, 3), and maps millimetres to pixels at the middle of each frame's exposure.
    """
    markers = np.round([project_points(homography, MARKER_CENTRES_MM) for homography in homographies], 4)
    displacements = np.gradient(markers, axis=0) * EXPOSURE_FRACTION
    for index in frame_indices or range(len(homographies)):
        sample_count = min(
            MAX_EXPOSURE_SAMPLES,
            MIN_EXPOSURE_SAMPLES * math.ceil(0.01 + abs(displacements[index]).max() / MIN_EXPOSURE_SAMPLES),
        )
        total = np.zeros((FRAME_SIZE_PX[1], FRAME_SIZE_PX[0], 3), np.int16)
        for sample_index in range(sample_count):
            time_offset = (sample_index + 0.5) / sample_count - 0.5
            total += _render_exposure_sample(
                board,
                markers[index]
                + time_offset * displacements[index]
                + SUBPIXEL_OFFSETS[sample_index % len(SUBPIXEL_OFFSETS)],
            )
        # Monochrome sensor noise of about 2.5 grey levels.
        noise = generate_random_bytes(seed * 100_000 + index, 2, *total.shape[:2], 1).astype(np.int16)
        yield np.clip((total + sample_count // 2) // sample_count + (noise[0] - noise[1] + 21) // 42, 0, 255).astype(
            np.uint8
        )
