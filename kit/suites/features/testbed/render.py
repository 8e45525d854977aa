"""Renders the `testbed` dataset. Like the UCSB dataset of Gauglitz et al., it has a video per texture and motion."""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.base.errors import InputError
from kit.base.text import slugify
from kit.data.bit_depth import load_input_image
from kit.data.frame_source import stage_directory
from kit.data.lock_writer import write_directory_lockfile
from kit.suites.features.homography import BOARD_SIZE_MM, SCORED_AREA_MM, build_unit_square_transform
from kit.suites.features.layouts import LAYOUTS, MOTIONS, TRUTH_FILE
from kit.suites.features.testbed import textures
from kit.suites.features.testbed.camera import FRAME_SIZE_PX, make_board, render_frames

FRAME_COUNT = 90
SMALL_FRAME_INDICES = range(0, 48, 6)
FOCAL_LENGTH_PX = 870
JPEG_QUALITY = 95


class Pose(NamedTuple):
    distance_mm: float = 800
    x_mm: float = 0
    y_mm: float = 0
    roll_degrees: float = 0
    yaw_degrees: float = 0
    pitch_degrees: float = 0


def _compute_sine(t: float, cycles: float) -> float:
    return math.sin(2 * math.pi * cycles * t)


# Each function returns the board's pose at time `t`, from 0 (first frame) to 1 (last frame). The speeds and ranges of
# motion follow the UCSB dataset's, and the markers at the board's corners stay inside the frame.
POSE_BY_MOTION: dict[str, Callable[[float], Pose]] = {
    "translation": lambda t: Pose(x_mm=100 * _compute_sine(t, 1.5), y_mm=40 * _compute_sine(t, 0.7)),
    "rotation": lambda t: Pose(distance_mm=820, roll_degrees=160 * t),
    "tilt": lambda t: Pose(yaw_degrees=80 * t),
    "zoom": lambda t: Pose(distance_mm=1100 / 2**t),
    "blur": lambda t: Pose(x_mm=105 * math.sin(21 * t * t + 0.5 * t)),
    "free": lambda t: Pose(
        920 + 90 * _compute_sine(t, 1.1),
        65 * _compute_sine(t, 1.9),
        22 * _compute_sine(t, 2.6),
        22 * _compute_sine(t, 0.8),
        38 * _compute_sine(t, 1.3),
        25 * _compute_sine(t, 0.6),
    ),
}


def compute_pose_homography(pose: Pose) -> FloatArray:
    """Return the homography from board millimetres to frame pixels."""
    rotation_vectors = (
        np.radians([0, 0, pose.roll_degrees]),
        np.radians([0, pose.yaw_degrees, 0]),
        np.radians([pose.pitch_degrees, 0, 0]),
    )
    rotation = np.linalg.multi_dot([cv2.Rodrigues(vector)[0] for vector in rotation_vectors])
    intrinsics = np.array(
        [[FOCAL_LENGTH_PX, 0, (FRAME_SIZE_PX[0] - 1) / 2], [0, FOCAL_LENGTH_PX, (FRAME_SIZE_PX[1] - 1) / 2], [0, 0, 1]]
    )
    centring = np.array([[1, 0, -BOARD_SIZE_MM[0] / 2], [0, 1, -BOARD_SIZE_MM[1] / 2], [0, 0, 1]])
    return np.asarray(
        intrinsics @ np.column_stack([rotation[:, :2], (pose.x_mm, pose.y_mm, pose.distance_mm)]) @ centring
    )


def compute_motion_homographies(motion: str) -> FloatArray:
    return np.array(
        [compute_pose_homography(POSE_BY_MOTION[motion](index / (FRAME_COUNT - 1))) for index in range(FRAME_COUNT)]
    )


def write_homographies(directory: Path, to_area: FloatArray) -> None:
    """Write the (n, 3, 3) homographies `to_area` to `TRUTH_FILE` in `directory`.

    Each maps a frame's pixels to coordinates in which the board's scored area is the unit square. Values are rounded,
    so that machine-dependent floating-point error does not affect the ground truth's digest.
    """
    rows = np.round((to_area / to_area[:, 2:, 2:]).reshape(-1, 9), 10) + 0.0
    (directory / TRUTH_FILE).write_text("".join(" ".join(f"{value:.10f}" for value in row) + "\n" for row in rows))


def render_textures(directory: Path, texture_images: dict[str, ImageArray], small: bool) -> None:
    """Render one sequence for each texture and motion into `directory`.

    If `small` is set, render each motion once, cycling through the textures, and render only every sixth frame of the
    first half of the motion.
    """
    for texture_index, (name, texture) in enumerate(texture_images.items()):
        board = make_board(texture)
        for motion_index, motion in enumerate(MOTIONS):
            if small and motion_index % len(texture_images) != texture_index:
                continue
            homographies = compute_motion_homographies(motion)
            frame_indices = SMALL_FRAME_INDICES if small else range(FRAME_COUNT)
            sequence_directory = directory / f"{name}-{motion}"
            (sequence_directory / "img").mkdir(parents=True)
            for frame_number, frame in enumerate(
                render_frames(board, homographies, texture_index * 10 + motion_index, frame_indices), start=1
            ):
                jpeg = cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1]
                (sequence_directory / "img" / f"{frame_number:04}.jpg").write_bytes(jpeg.tobytes())
            write_homographies(
                sequence_directory,
                build_unit_square_transform(*SCORED_AREA_MM) @ np.linalg.inv(homographies[list(frame_indices)]),
            )


def render_photographs(photographs: list[Path], output_directory: Path, small: bool) -> None:
    texture_images = {slugify(path.stem): _fit_to_texture_size(load_input_image(str(path))) for path in photographs}
    if len(texture_images) < len(photographs):
        raise InputError(
            "Two of the photographs have the same name, so their sequence names would collide. Rename one."
        )
    with stage_directory(output_directory) as directory:
        render_textures(directory, texture_images, small)
        write_directory_lockfile(directory, [LAYOUTS], rendered=True)


def _fit_to_texture_size(photograph: ImageArray) -> ImageArray:
    """Crop the centre of `photograph` to the texture's aspect ratio, and resize it to the texture's size."""
    height, width = photograph.shape[:2]
    factor = min(height / textures.HEIGHT_PX, width / textures.WIDTH_PX)
    top, left = int(height - textures.HEIGHT_PX * factor) // 2, int(width - textures.WIDTH_PX * factor) // 2
    return cv2.resize(
        photograph[top : height - top, left : width - left],
        (textures.WIDTH_PX, textures.HEIGHT_PX),
        interpolation=cv2.INTER_AREA,
    )


if __name__ == "__main__":
    built_in_textures = {name: generate_texture() for name, generate_texture in textures.TEXTURES.items()}
    render_textures(Path(sys.argv[1]), built_in_textures, small=sys.argv[1].endswith("small"))
