"""Tracks one marker, which is a coloured ball at a corner of the planar target.

A colour model scores each pixel, and a disc template is matched against the scores.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.base.errors import InputError

SEARCH_RADIUS_PX = 70
CLICK_WINDOW_PX = 8  # side of the colour sample around a `click`, which is the position given with `--marker`
LEARNING_RATE = 0.1
MIN_SATURATION = 0.08  # minimum distance from grey, in chromaticity
MIN_MATCH_SCORE = 0.45


class MarkerDetection(NamedTuple):
    centre: FloatArray
    colour_mass: float  # the intensity of the ball's colour, summed over its pixels; blur does not change the sum
    covariance: FloatArray  # of the colour mass: isotropic when sharp, elongated along any motion blur


def _compute_chromaticity(bgr: ImageArray) -> ImageArray:
    """Return colour without brightness, which is invariant to shading. The offset of 8 keeps dark noise near grey."""
    offset_bgr = bgr.astype(np.float32) + 8
    return np.asarray(offset_bgr / offset_bgr.sum(axis=-1, keepdims=True) - 1 / 3)


def _crop_window(image: ImageArray, centre: FloatArray, radius_px: float) -> tuple[ImageArray, FloatArray]:
    """Return the square of `image` within `radius_px` of `centre`, and the (x, y) of its top left corner."""
    low = np.maximum(np.rint(centre - radius_px), 0).astype(int)
    high = np.maximum(np.rint(centre + radius_px) + 1, 0).astype(int)
    return image[low[1] : high[1], low[0] : high[0]], low.astype(float)


class MarkerTracker:
    def __init__(self, image: ImageArray, click: FloatArray) -> None:
        click_colours = _compute_chromaticity(_crop_window(image, click, CLICK_WINDOW_PX / 2)[0]).reshape(-1, 3)
        saturations = np.linalg.norm(click_colours, axis=1)
        self.chromaticity = (
            click_colours[saturations >= 0.8 * saturations.max()].mean(axis=0) if len(click_colours) else np.zeros(3)
        )
        error_message = (
            f"There is no coloured ball at {click[0]:g},{click[1]:g} in the first frame. Correct that --marker."
        )
        if np.linalg.norm(self.chromaticity) < MIN_SATURATION:
            raise InputError(error_message)
        patch, origin = _crop_window(image, click, SEARCH_RADIUS_PX)
        _, _, stats, centres = cv2.connectedComponentsWithStats(
            (self._compute_colour_similarity(patch) > 0.5).astype(np.uint8)
        )
        if len(centres) < 2:
            raise InputError(error_message)
        nearest_label = 1 + np.linalg.norm(centres[1:] + origin - click, axis=1).argmin()
        self.radius_px = math.sqrt(stats[nearest_label, cv2.CC_STAT_AREA] / math.pi)
        self.last_detection = self._refine_centroid(image, centres[nearest_label] + origin, self.radius_px + 3)

    def _compute_colour_similarity(self, patch: ImageArray) -> ImageArray:
        """Return a score per pixel: 1 for the ball's colour, 0 for another, and in between for a blend with grey."""
        chroma = _compute_chromaticity(patch)
        projection = chroma @ self.chromaticity / (self.chromaticity @ self.chromaticity)
        residual = np.linalg.norm(chroma - projection[:, :, None] * self.chromaticity, axis=2) / np.linalg.norm(
            self.chromaticity
        )
        return np.asarray(np.clip(projection - residual - 0.03, 0, 1), np.float32)

    def _refine_centroid(self, image: ImageArray, centre: FloatArray, radius_px: float) -> MarkerDetection:
        for _ in range(2):
            patch, origin = _crop_window(image, centre, radius_px)
            if not patch.size:
                return MarkerDetection(centre, 0.0, np.eye(2))
            # Weight by hue alone, or the centroid would be biased towards the ball's lit side.
            similarity = self._compute_colour_similarity(patch)
            moments = cv2.moments(similarity)
            if not moments["m00"]:
                return MarkerDetection(centre, 0.0, np.eye(2))
            centre = origin + np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        mass_moments = cv2.moments(
            np.maximum(patch @ self.chromaticity, 0) * (similarity > 0) / np.linalg.norm(self.chromaticity)
        )
        covariance = np.array(
            [[mass_moments["mu20"], mass_moments["mu11"]], [mass_moments["mu11"], mass_moments["mu02"]]]
        ) / (mass_moments["m00"] or 1)
        return MarkerDetection(centre, mass_moments["m00"], covariance)

    def detect_marker(
        self, image: ImageArray, expected_centre: FloatArray, speed_px: float, search_radius_px: float
    ) -> MarkerDetection | None:
        patch, origin = _crop_window(image, expected_centre, search_radius_px + 2 * self.radius_px)
        if min(patch.shape[:2]) < 2:
            return None
        half_width = math.ceil(1.6 * self.radius_px) + 1
        disc = (np.hypot(*(np.indices((2 * half_width + 1,) * 2) - half_width)) <= self.radius_px).astype(np.float32)
        similarity = cv2.copyMakeBorder(
            self._compute_colour_similarity(patch), half_width, half_width, half_width, half_width, cv2.BORDER_CONSTANT
        )
        # Unnormalised correlation finds the region with the highest total colour similarity. Normalised correlation
        # then checks that the region is round.
        response = cv2.matchTemplate(similarity, disc - disc.mean(), cv2.TM_CCORR)
        rows, columns = np.indices(response.shape)
        distance = np.hypot(columns + origin[0] - expected_centre[0], rows + origin[1] - expected_centre[1])
        row, column = np.unravel_index((response / (1 + distance / search_radius_px)).argmax(), response.shape)
        best_patch = similarity[row : row + 2 * half_width + 1, column : column + 2 * half_width + 1]
        if cv2.matchTemplate(best_patch, disc, cv2.TM_CCOEFF_NORMED)[0, 0] < MIN_MATCH_SCORE:
            return None
        detection = self._refine_centroid(image, origin + np.array([column, row]), self.radius_px + 3 + speed_px / 2)
        return detection if detection.colour_mass else None

    def update_model(self, image: ImageArray, detection: MarkerDetection, scale_factor: float, is_sharp: bool) -> None:
        self.radius_px *= scale_factor
        self.last_detection = detection
        if is_sharp:
            core = _compute_chromaticity(_crop_window(image, detection.centre, self.radius_px / 2)[0]).reshape(-1, 3)
            self.chromaticity = self.chromaticity + LEARNING_RATE * (core.mean(axis=0) - self.chromaticity)
