"""Computes ground truth as the paper does: a homography from four markers, refined by aligning to the first frame.

The scored area is the rectangle of the target in which features are evaluated. The canonical frame is a frontal view of
that area, into which each frame is warped for alignment. The reference image is the first frame in that view.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.base.errors import InputError
from kit.suites.features.annotate.markers import SEARCH_RADIUS_PX, MarkerTracker
from kit.suites.features.homography import (
    UNIT_CORNERS,
    build_unit_square_transform,
    compute_corner_error_px,
    compute_jacobians,
    project_points,
)

# Allowed ratio of a ball's colour mass to that predicted from its change of scale and from the other three balls.
# Outside this range, the ball is occluded or touches something of the same colour.
MASS_RATIO_RANGE = (0.75, 1.35)
MIN_CORRELATION = 0.6
# A frame is rejected if alignment moves the scored area's corners further than this from the markers' estimate.
MAX_CORRECTION_PX = 3.0
MAX_SHARP_SPEED_PX = 4.0  # per frame
MIN_BLUR_LENGTH_PX = 3.0
# Border around the scored area in the canonical frame. Blurring reads it, but alignment excludes it.
BORDER_PX = 20
ALIGNMENT_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-6)


@dataclass(frozen=True)
class TargetGeometry:
    """The target's dimensions, all in the same arbitrary unit."""

    width: float  # between the markers' centres, as is height
    height: float
    margin: float  # from those centres to the scored area

    def compute_marker_positions(self) -> FloatArray:
        """Return the four markers' centres in coordinates where the scored area is the unit square."""
        to_area = build_unit_square_transform(
            self.margin, self.margin, self.width - self.margin, self.height - self.margin
        )
        return project_points(to_area, UNIT_CORNERS * (self.width, self.height))


@dataclass(frozen=True)
class PlaneEstimate:
    """The result for one frame. Both homographies map the scored area to the frame."""

    marker_homography: FloatArray | None = None
    aligned_homography: FloatArray | None = None  # None if the frame is rejected
    rejection_reason: str | None = None


class PlaneTracker:
    def __init__(self, first_frame: ImageArray, clicks: FloatArray, geometry: TargetGeometry) -> None:
        if not cv2.isContourConvex(clicks.astype(np.float32)):
            raise InputError(
                "The four --marker points do not form a convex quadrilateral. Give them clockwise, from the top left."
            )
        self._marker_positions = geometry.compute_marker_positions()
        self._marker_trackers = [MarkerTracker(first_frame, click) for click in clicks]
        self._velocity = np.zeros((4, 2))
        self._lost_frame_count = 0
        self._last_homography = self._compute_homography(self._get_detected_centres())
        self._scored_area_size = np.array([geometry.width, geometry.height]) - 2 * geometry.margin
        # The canonical frame has about the first frame's resolution, with its width clamped to 160-400 px.
        corners = project_points(self._last_homography, UNIT_CORNERS)
        width = np.clip(np.linalg.norm(corners[1] - corners[0]), 160, 400)
        self._canonical_size_px = np.rint(self._scored_area_size * width / self._scored_area_size[0]).astype(int)
        self._canonical_to_area = build_unit_square_transform(
            BORDER_PX, BORDER_PX, *(self._canonical_size_px - 1 + BORDER_PX)
        )
        self._canonical_size_px += 2 * BORDER_PX
        self._reference_image = self._warp_to_canonical(first_frame, self._last_homography)
        self.initial_estimate = PlaneEstimate(self._last_homography, self._last_homography)

    def _get_detected_centres(self) -> FloatArray:
        return np.array([marker.last_detection.centre for marker in self._marker_trackers])

    def _compute_homography(self, positions: FloatArray) -> FloatArray:
        return np.asarray(
            cv2.getPerspectiveTransform(self._marker_positions.astype(np.float32), positions.astype(np.float32)), float
        )

    def _warp_to_canonical(self, image: ImageArray, homography: FloatArray) -> ImageArray:
        grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).astype(np.float32)
        canonical = cv2.warpPerspective(
            grey,
            homography @ self._canonical_to_area,
            self._canonical_size_px.tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        # Smooth here, border included. ECC's built-in smoothing would mirror the reference's edge and bias the fit.
        return cv2.GaussianBlur(canonical, (5, 5), 0)

    def _compute_magnifications(self, homography: FloatArray) -> FloatArray:
        """Return the scale at each marker along the unforeshortened direction, which determines the ball's size."""
        return np.asarray(
            np.linalg.svd(
                compute_jacobians(homography, self._marker_positions) / self._scored_area_size, compute_uv=False
            )[:, 0]
        )

    def track_frame(self, image: ImageArray) -> PlaneEstimate:
        previous_positions = self._get_detected_centres()
        # Widen the search with each lost frame, because the markers may have moved further.
        search_radius_px = min(SEARCH_RADIUS_PX * (1 + self._lost_frame_count / 2), max(image.shape))
        speeds = np.linalg.norm(self._velocity, axis=1)
        search_results = [
            marker.detect_marker(image, expected_centre, speed, search_radius_px)
            for marker, expected_centre, speed in zip(
                self._marker_trackers, previous_positions + self._velocity, speeds, strict=True
            )
        ]
        detections = list(filter(None, search_results))
        positions = np.array([detection.centre for detection in detections])
        if len(detections) < 4 or not cv2.isContourConvex(positions.astype(np.float32)):
            return self._reject_frame(
                f"marker {search_results.index(None) + 1} not found"
                if None in search_results
                else "markers out of order"
            )

        homography = self._compute_homography(positions)
        scale_factors = self._compute_magnifications(homography) / self._compute_magnifications(self._last_homography)
        mass_ratios = (
            np.array(
                [
                    detection.colour_mass / marker.last_detection.colour_mass
                    for detection, marker in zip(detections, self._marker_trackers, strict=True)
                ]
            )
            / scale_factors**2
        )
        mass_ratios /= np.median(mass_ratios)  # An illumination change affects all four markers equally.
        if (is_outlier := (mass_ratios < MASS_RATIO_RANGE[0]) | (mass_ratios > MASS_RATIO_RANGE[1])).any():
            return self._reject_frame(f"marker {is_outlier.argmax() + 1} partly hidden", homography)

        self._velocity = (positions - previous_positions) / (1 + self._lost_frame_count)
        self._last_homography = homography
        self._lost_frame_count = 0
        for marker, detection, scale_factor, velocity in zip(
            self._marker_trackers, detections, scale_factors, self._velocity, strict=True
        ):
            marker.update_model(
                image, detection, scale_factor, is_sharp=bool(np.linalg.norm(velocity) < MAX_SHARP_SPEED_PX)
            )
        return self._align_to_reference(image, homography)

    def _reject_frame(self, reason: str, homography: FloatArray | None = None) -> PlaneEstimate:
        self._lost_frame_count += 1
        return PlaneEstimate(homography, None, reason)

    def _blur_reference(self, homography: FloatArray) -> ImageArray:
        """Return the reference image with the balls' motion blur. A sharp image aligns badly with a blurred one."""
        variances, eigenvectors = np.linalg.eigh(
            np.mean([marker.last_detection.covariance for marker in self._marker_trackers], axis=0)
        )
        # Motion blur is uniform along a line segment, so its variance is the segment's length squared, divided by 12.
        frame_blur_px = eigenvectors[:, 1] * np.sqrt(12 * (variances[1] - variances[0]))
        canonical_blur_px = np.linalg.solve(
            compute_jacobians(homography @ self._canonical_to_area, self._canonical_size_px[None] / 2)[0], frame_blur_px
        )
        length = min(float(np.linalg.norm(canonical_blur_px)), self._canonical_size_px.min() / 2)
        if length < MIN_BLUR_LENGTH_PX:
            return self._reference_image
        offsets = np.arange(-np.ceil(length / 2), np.ceil(length / 2) + 1)
        dx, dy = canonical_blur_px / np.linalg.norm(canonical_blur_px)
        x, y = offsets, offsets[:, None]
        kernel = np.clip(length / 2 + 0.5 - abs(x * dx + y * dy), 0, 1) * np.clip(1 - abs(x * dy - y * dx), 0, 1)
        return cv2.filter2D(self._reference_image, -1, kernel / kernel.sum())

    def _align_to_reference(self, image: ImageArray, homography: FloatArray) -> PlaneEstimate:
        reference = self._blur_reference(homography)[BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX]
        inset = np.array([[1, 0, BORDER_PX], [0, 1, BORDER_PX], [0, 0, 1]], np.float32)
        try:
            correlation, warp = cv2.findTransformECC(
                reference,
                self._warp_to_canonical(image, homography),
                inset.copy(),
                cv2.MOTION_HOMOGRAPHY,
                ALIGNMENT_TERMINATION_CRITERIA,
                np.empty(0, np.uint8),
                1,
            )
        except cv2.error:
            return PlaneEstimate(homography, None, "alignment did not converge")
        aligned = homography @ self._canonical_to_area @ warp @ np.linalg.inv(self._canonical_to_area @ inset)
        if correlation < MIN_CORRELATION:
            return PlaneEstimate(homography, None, "the texture does not match the first frame's")
        if compute_corner_error_px(aligned, homography, UNIT_CORNERS) > MAX_CORRECTION_PX:
            return PlaneEstimate(homography, None, "markers and alignment disagree")
        return PlaneEstimate(homography, aligned)
