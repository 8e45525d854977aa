"""Removes lens distortion, so that a homography maps a plane to the image."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.data.frame_source import cache_decoded_frames


@dataclass(frozen=True)
class CameraIntrinsics:
    focal_length_px: tuple[float, float]
    principal_point_px: tuple[float, float]
    distortion_coefficients: tuple[float, ...]  # k1, k2, p1, p2 and optionally k3, in OpenCV's convention

    def undistort(self, image: ImageArray) -> ImageArray:
        fx, fy = self.focal_length_px
        cx, cy = self.principal_point_px
        matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
        return cv2.undistort(image, matrix, np.array(self.distortion_coefficients))


UCSB_CAMERA = CameraIntrinsics(
    focal_length_px=(869.57, 867.528),
    principal_point_px=(299.748, 237.284),
    distortion_coefficients=(-0.0225415, -0.259618, 0.00320736, -0.000551689),
)


def cache_undistorted_ucsb_frames(video: Path) -> Path:
    return cache_decoded_frames(video, lambda frame: UCSB_CAMERA.undistort(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)))
