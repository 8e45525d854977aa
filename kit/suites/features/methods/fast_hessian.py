"""The Fast Hessian detector of Bay, Ess, Tuytelaars and Van Gool: box filters on an integral image."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from kit.base.array_types import ImageArray
from kit.suites.features.methods.sampling import Points

LAYERS_PER_OCTAVE = 4
SIGMA_PER_SIZE = 1.2 / 9  # A 9-pixel box filter approximates a Gaussian with a sigma of 1.2.
# The weight of the mixed derivative dxy. It compensates for approximating Gaussian derivatives with boxes.
CROSS_WEIGHT = 0.9


def compute_determinants(integral: ImageArray, lobe: int, step: int) -> ImageArray:
    """Return the Hessian's determinant at every `step`th pixel, for a filter that is `3 * lobe` pixels wide.

    A lobe is one of the filter's three adjacent boxes, and `lobe` is its size in pixels. The result is NaN where the
    filter extends beyond the image.
    """
    height, width = integral.shape[0] - 1, integral.shape[1] - 1
    responses = np.full((-(-height // step), -(-width // step)), np.nan, np.float32)
    radius = 3 * lobe // 2
    margin = -(-radius // step)
    row_count, column_count = ((side - 1 - radius) // step - margin + 1 for side in (height, width))
    if min(row_count, column_count) < 1:
        return responses

    def select_rows(offset: int) -> ImageArray:
        return integral[margin * step + offset :: step][:row_count]

    def select_columns(strip: ImageArray, offset: int) -> ImageArray:
        return strip[:, margin * step + offset :: step][:, :column_count]

    def compute_second_difference(slice_at: Callable[[int], ImageArray]) -> ImageArray:
        """Sum the three lobes with weights 1, -2, 1, as the full box minus three times the middle lobe."""
        return np.asarray(
            slice_at(radius + 1) - slice_at(-radius) - 3 * (slice_at(lobe // 2 + 1) - slice_at(-(lobe // 2)))
        )

    # Each filter is separable: sum it down the columns, then along the rows.
    dxx = compute_second_difference(partial(select_columns, select_rows(lobe) - select_rows(1 - lobe)))
    strip = compute_second_difference(select_rows)
    dyy = select_columns(strip, lobe) - select_columns(strip, 1 - lobe)
    strip = select_rows(lobe + 1) - select_rows(1) - select_rows(0) + select_rows(-lobe)
    dxy = (
        select_columns(strip, lobe + 1)
        - select_columns(strip, 1)
        - select_columns(strip, 0)
        + select_columns(strip, -lobe)
    )
    weighted_dxy = dxy.astype(np.float32) * np.float32(CROSS_WEIGHT)
    determinants = dxx.astype(np.float32) * dyy.astype(np.float32) - weighted_dxy * weighted_dxy
    responses[margin : margin + row_count, margin : margin + column_count] = determinants / np.float32((3 * lobe) ** 4)
    return responses


def _find_peaks(layers: ImageArray, threshold: float) -> tuple[ImageArray, ImageArray]:
    """Find the maxima among their 26 neighbours, and refine them with a quadratic fit.

    Return their (layer, row, column) positions, with shape (n, 3), and their strengths.
    """
    layer_maxima = []
    for index in (1, 2):
        layer = np.fmax(layers[index], 0)
        is_maximum = (layer > threshold) & (layer == cv2.dilate(layer, np.ones((3, 3), np.uint8)))
        layer_maxima.append(np.flatnonzero(is_maximum) + index * layer.size)
    flat_indices = np.concatenate(layer_maxima)
    offsets = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ [layers[0].size, layers.shape[2], 1]
    cubes = layers.ravel()[flat_indices[:, None] + offsets].astype(float)
    # A cube is a candidate's 3x3x3 neighbourhood. One that touches the border contains NaN, and fails this comparison.
    is_peak = (cubes[:, 13:14] > cubes).sum(axis=1) == 26
    flat_indices, cubes = flat_indices[is_peak], cubes[is_peak]

    strides = np.array([9, 3, 1])  # within a cube, whose centre is at 13
    gradient = (cubes[:, 13 + strides] - cubes[:, 13 - strides]) / 2
    stride_sums, stride_differences = strides[:, None] + strides, strides[:, None] - strides
    np.fill_diagonal(stride_sums, 0)
    hessian = (
        cubes[:, 13 + stride_sums]
        + cubes[:, 13 - stride_sums]
        - cubes[:, 13 + stride_differences]
        - cubes[:, 13 - stride_differences]
    ) / 4
    hessian[:, range(3), range(3)] = cubes[:, 13 + strides] + cubes[:, 13 - strides] - 2 * cubes[:, 13:14]
    solvable = abs(np.linalg.det(hessian)) > 1e-12
    shift = -np.linalg.solve(hessian[solvable], gradient[solvable, :, None])[:, :, 0]
    is_within_one_sample = (abs(shift) <= 1).all(axis=1)
    positions = np.column_stack(np.unravel_index(flat_indices[solvable], layers.shape)) + shift
    return positions[is_within_one_sample], cubes[solvable, 13][is_within_one_sample]


def detect_fast_hessian(image: ImageArray, threshold: float, octaves: int, step: int) -> Points:
    # In a very large image the int32 sums overflow, but their differences remain correct.
    integral = cv2.integral(image, sdepth=cv2.CV_32S)
    point_arrays = []
    layers = np.empty(0)
    for octave in range(octaves):
        lobe_increment = 2 << octave
        stride = step << octave
        # An octave's first two filters are the second and fourth of the one before.
        reused = list(layers[1::2, ::2, ::2]) if octave else []
        lobes = [lobe_increment * (index + 1) + 1 for index in range(len(reused), LAYERS_PER_OCTAVE)]
        layers = np.stack(reused + [compute_determinants(integral, lobe, stride) for lobe in lobes])
        positions, strengths = _find_peaks(layers, threshold)
        sizes = 3 * (lobe_increment * (positions[:, 0] + 1) + 1)
        point_arrays.append(np.column_stack([positions[:, :0:-1] * stride, sizes * SIGMA_PER_SIZE, strengths]))
    point_array = np.vstack(point_arrays)
    return Points(point_array[:, :2], point_array[:, 2], np.full(len(point_array), np.nan), point_array[:, 3])
