"""Generates noise and textures with integer arithmetic only, so that every machine produces the same values."""

import numpy as np
from numpy.typing import NDArray

IntegerArray = NDArray[np.int64]


def generate_random_bytes(seed: int, *shape: int) -> IntegerArray:
    """Return values from 0 to 255. They come from the raw bit stream, which NumPy keeps stable across versions."""
    byte_count = int(np.prod(shape))
    words = np.random.PCG64(seed).random_raw(-(-byte_count // 8))
    return np.asarray(words, "<u8").view(np.uint8)[:byte_count].reshape(shape).astype(np.int64)


def generate_smooth_noise(seed: int, height: int, width: int, cell_px: int, channels: int) -> IntegerArray:
    """Return values from 0 to 255, interpolated bilinearly between random values that are `cell_px` apart."""
    grid = generate_random_bytes(seed, height // cell_px + 2, width // cell_px + 2, channels)
    row, y_offset = np.divmod(np.arange(height), cell_px)
    column, x_offset = np.divmod(np.arange(width), cell_px)
    rows = grid[row] * (cell_px - y_offset)[:, None, None] + grid[row + 1] * y_offset[:, None, None]
    blended: IntegerArray = rows[:, column] * (cell_px - x_offset)[:, None] + rows[:, column + 1] * x_offset[:, None]
    return blended // cell_px**2


def generate_texture(
    seed: int, height: int, width: int, cell_sizes_px: tuple[int, ...], channels: int = 3
) -> IntegerArray:
    """Return a (height, width, channels) array of values from 0 to 255, with detail at each of `cell_sizes_px`."""
    layers = [
        generate_smooth_noise(seed * 100 + index, height, width, cell_px, channels)
        for index, cell_px in enumerate(cell_sizes_px)
    ]
    mean: IntegerArray = np.sum(layers, axis=0) // len(cell_sizes_px)
    return np.clip(128 + (mean - 128) * (len(cell_sizes_px) + 2) // 3, 0, 255)
