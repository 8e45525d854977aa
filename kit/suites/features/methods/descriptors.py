"""Creates descriptors. Each returns point positions as well as vectors, because some drop or reorder points."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import cv2
import numpy as np

from kit.base.array_types import FloatArray, ImageArray
from kit.suites.features.methods.catalogue import uses_numpy_sift
from kit.suites.features.methods.sampling import (
    CORNER_SIGMA,
    SIZE_PER_SIGMA,
    Points,
    ScaleSpace,
    as_rows,
    normalise_rows,
)
from kit.suites.features.methods.sift import assign_orientations, describe_sift
from kit.suites.features.methods.surf import compute_surf_orientations, describe_surf

# Binary descriptors are uint8, and all others float32.
Descriptor = Callable[[ImageArray, Points], tuple[FloatArray, ImageArray]]
BASE_SIGMA = 1.6  # of SIFT's and AKAZE's scale spaces


def _extract_pixel_aligned_patches(image: ImageArray, xy: ImageArray, size: int) -> ImageArray:
    """Return the flattened patches around the integer positions `xy`, such as corners, which need no interpolation."""
    radius = size // 2
    padded = cv2.copyMakeBorder(image, radius, radius, radius, radius, cv2.BORDER_REPLICATE)
    patches = np.lib.stride_tricks.sliding_window_view(padded, (size, size))[xy[:, 1], xy[:, 0]]
    return np.asarray(patches.reshape(len(xy), -1), np.float32)


def describe_patch(
    image: ImageArray, points: Points, *, size: int, compare: str, scaled: bool, oriented: bool
) -> ImageArray:
    """Return one patch per row, normalised so that Euclidean distance ranks matches as `compare` does."""
    point_count = len(points.xy)
    if size % 2 and not (scaled or oriented or (points.xy % 1).any()):
        pixels = _extract_pixel_aligned_patches(image, points.xy.astype(int), size)
    else:
        space = ScaleSpace(image)
        spacing = points.sigma / CORNER_SIGMA if scaled else np.ones(point_count)
        angle = compute_surf_orientations(space, points) if oriented else np.zeros(point_count)
        pixels = as_rows(space.sample_grids(points.xy, size, spacing, angle, spacing / 2))
    if compare == "ssd":
        return pixels - np.float32(128)  # Centring reduces rounding error in float32 sums.
    pixels -= pixels.mean(axis=1, keepdims=True)
    return normalise_rows(pixels) if compare == "ncc" else pixels


def _compute_pyramid_fields(
    name: str, sigma: FloatArray, image_shape: tuple[int, ...]
) -> tuple[ImageArray, ImageArray]:
    """Return each keypoint's `octave` and `class_id`, in which the descriptor `name` expects its pyramid level.

    With another detector's values in those fields, ORB allocates tens of gigabytes and AKAZE raises an error.
    """
    zeros = np.zeros(len(sigma), int)
    if name == "sift":
        step = np.rint(3 * np.log2(sigma / BASE_SIGMA)).astype(int).clip(-2, 3 * (int(np.log2(min(image_shape))) - 3))
        octave = (step - 1) // 3
        return octave & 255 | (step - 3 * octave) << 8, zeros
    if name == "orb":
        return np.rint(np.log(sigma / CORNER_SIGMA) / np.log(1.2)).astype(int).clip(0, 7), zeros
    if name == "akaze":
        octave_count = 1 + sum(image_shape[1] >> shift >= 80 and image_shape[0] >> shift >= 40 for shift in (1, 2, 3))
        level = np.rint(4 * np.log2(sigma / BASE_SIGMA)).astype(int).clip(0, 4 * octave_count - 1)
        return level // 4, level
    return zeros, zeros


def _describe_opencv(name: str, extractor: Any, image: ImageArray, points: Points) -> tuple[FloatArray, ImageArray]:
    # BRISK computes orientations itself, and BRIEF ignores them.
    if name in ("sift", "orb", "akaze") and np.isnan(points.angle).any():
        points = assign_orientations(ScaleSpace(image), points)
    sizes = points.sigma * SIZE_PER_SIGMA.get(name, 1)
    degrees = np.nan_to_num(np.degrees(points.angle) % 360, nan=-1)
    columns = (*points.xy.T, sizes, degrees, points.strength, *_compute_pyramid_fields(name, points.sigma, image.shape))
    keypoints, vectors = extractor.compute(
        image, [cv2.KeyPoint(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    )
    if vectors is None:
        return np.empty((0, 2)), np.empty((0, 0), np.float32)
    return np.asarray(cv2.KeyPoint.convert(keypoints), float).reshape(-1, 2), vectors


def _wrap_descriptor(describe: Callable[..., ImageArray], **settings: Any) -> Descriptor:
    def describe_in_scale_order(image: ImageArray, points: Points) -> tuple[FloatArray, ImageArray]:
        order = np.argsort(points.sigma, kind="stable")
        return points.xy, describe(image, points.select_points(order), **settings)[np.argsort(order)]

    return describe_in_scale_order


def make_descriptor(name: str, parameters: Mapping[str, Any]) -> Descriptor:
    """Return the descriptor function for `name`. It must be called with at least one point."""
    if name in ("patch", "patch+"):
        return _wrap_descriptor(describe_patch, **parameters)
    if name == "surf":
        return _wrap_descriptor(describe_surf)
    if name == "sift" and uses_numpy_sift(parameters):
        return _wrap_descriptor(describe_sift, windows=parameters["windows"], bins=parameters["bins"])
    opencv: Any = cv2
    factories: dict[str, Callable[[], Any]] = {
        "sift": lambda: opencv.SIFT_create(enable_precise_upscale=True),
        "orb": opencv.ORB_create,
        "akaze": opencv.AKAZE_create,
        "brisk": opencv.BRISK_create,
        "brief": lambda: opencv.xfeatures2d.BriefDescriptorExtractor_create(),
    }
    return partial(_describe_opencv, name, factories[name]())
