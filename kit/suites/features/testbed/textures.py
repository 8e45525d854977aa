"""Generates five BGR textures for the planar target in `camera.py`. They vary in contrast and repetitiveness."""

from collections.abc import Callable

import numpy as np

from kit.data.noise import IntegerArray, generate_random_bytes, generate_texture

HEIGHT_PX, WIDTH_PX = 400, 528
_ROWS, _COLUMNS = np.indices((HEIGHT_PX, WIDTH_PX))


def _generate_signed_noise(seed: int, cell_sizes_px: tuple[int, ...]) -> IntegerArray:
    return generate_texture(seed, HEIGHT_PX, WIDTH_PX, cell_sizes_px, channels=1) - 128


def generate_wood_texture() -> IntegerArray:
    """Return a low-contrast texture that is self-similar along its grain."""
    streaks = np.repeat(generate_texture(41, HEIGHT_PX, WIDTH_PX // 12, (14, 5, 2), channels=1), 12, axis=1) - 128
    rings = abs((_ROWS[:, :, None] * 3 + _generate_signed_noise(42, (150,))) % 64 - 32)
    return np.asarray([95, 130, 150] + streaks // 5 + rings // 2 + _generate_signed_noise(43, (9, 4)) // 6)


def generate_cloud_texture() -> IntegerArray:
    """Return a smooth texture that does not repeat."""
    return np.asarray([170, 150, 135] + _generate_signed_noise(44, (90, 40, 18, 8)) * 2 // 3)


def generate_brick_texture() -> IntegerArray:
    """Return a repetitive texture in which each brick differs slightly."""
    row, within_row = np.divmod(_ROWS, 22)
    column, within_brick = np.divmod(_COLUMNS + row % 2 * 24, 48)
    brick = (
        [85, 100, 115]
        + generate_random_bytes(45, 20, 13, 1)[row, column] // 6
        + _generate_signed_noise(46, (10, 4)) // 5
    )
    return np.where(((within_row < 4) | (within_brick < 4))[:, :, None], 185, brick)


def generate_window_texture() -> IntegerArray:
    """Return a high-contrast grid of windows that are identical except for a few blinds."""
    row, cell_y = np.divmod(_ROWS, 40)
    column, cell_x = np.divmod(_COLUMNS, 33)
    blind_height = np.maximum(generate_random_bytes(47, 10, 16)[row, column] - 150, 0) // 5
    is_glass = (cell_y >= 10 + blind_height) & (cell_y < 34) & (cell_x >= 7) & (cell_x < 27) & (abs(cell_x - 17) > 1)
    return np.asarray(
        np.where(is_glass[:, :, None], [70, 50, 40], [205, 210, 210]) + _generate_signed_noise(48, (60, 6)) // 8
    )


def generate_collage_texture() -> IntegerArray:
    """Return a high-contrast texture of discs and rectangles of many sizes, which does not repeat."""
    image = np.full((HEIGHT_PX, WIDTH_PX, 3), 128)
    for index, (x, y, width, height, tone, tint) in enumerate(generate_random_bytes(49, 900, 6).tolist()):
        radius = 4 + 2400 // (40 + index)
        dx, dy = abs(_COLUMNS - x * WIDTH_PX // 256), abs(_ROWS - y * HEIGHT_PX // 256)
        mask = (
            dx**2 + dy**2 < radius**2
            if index % 3 == 0
            else (dx < 3 + radius * width // 200) & (dy < 3 + radius * height // 200)
        )
        image[mask] = [20 + tone * 3 // 4 + tint // 8, 30 + tone * 3 // 4, 35 + tone * 3 // 4 - tint // 8]
    return image


TEXTURES: dict[str, Callable[[], IntegerArray]] = {
    "collage": generate_collage_texture,
    "bricks": generate_brick_texture,
    "windows": generate_window_texture,
    "clouds": generate_cloud_texture,
    "wood": generate_wood_texture,
}
