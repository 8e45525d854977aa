"""Compare the matrix-product transforms with NumPy's FFT and with direct sums over the cells."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kit.lite.features import CELL_OFFSETS, CELLS_PER_SIDE
from kit.lite.fourier import (
    HIGHEST_FREQUENCY,
    ColumnWeighting,
    RowWeighting,
    compute_spectrum,
    invert_spectrum,
    shift_spectrum,
)

RETAINED_FREQUENCIES = np.arange(-HIGHEST_FREQUENCY, HIGHEST_FREQUENCY + 1)
TAPER = np.outer(*[np.cos(np.pi * CELL_OFFSETS / CELLS_PER_SIDE)] * 2)
seeds = st.integers(0, 2**32)


def compute_reference_spectrum(cells):
    """Return NumPy's FFT of `cells`, with the origin moved from the first cell to the centre of the window."""
    centring_phase = np.exp(-2j * np.pi * RETAINED_FREQUENCIES * CELL_OFFSETS[0] / CELLS_PER_SIDE)
    spectrum = np.fft.fft2(cells)[..., RETAINED_FREQUENCIES[:, None], RETAINED_FREQUENCIES] * np.outer(
        centring_phase, centring_phase
    )
    return np.ascontiguousarray(spectrum[..., HIGHEST_FREQUENCY:], np.complex64)


def generate_band_limited_cells(seed):
    """Return random cells that contain no frequency above HIGHEST_FREQUENCY."""
    is_retained = abs(np.fft.fftfreq(CELLS_PER_SIDE, 1 / CELLS_PER_SIDE)) <= HIGHEST_FREQUENCY
    return np.fft.ifft2(
        np.fft.fft2(np.random.default_rng(seed).normal(size=(CELLS_PER_SIDE, CELLS_PER_SIDE)))
        * np.outer(is_retained, is_retained)
    ).real


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())


@given(seeds)
def test_compute_spectrum_matches_the_fft_of_the_tapered_cells(seed):
    channels = np.random.default_rng(seed).normal(size=(3, CELLS_PER_SIDE, CELLS_PER_SIDE)).astype(np.float32)
    assert_close(compute_spectrum(channels.reshape(-1, CELLS_PER_SIDE)), compute_reference_spectrum(channels * TAPER))


@given(seeds, st.integers(-15, 15), st.integers(-15, 15))
def test_a_response_is_the_correlation_at_each_shift(seed, dx, dy):
    cells = generate_band_limited_cells(seed)
    pattern = generate_band_limited_cells(seed + 1)
    response = (
        invert_spectrum(compute_reference_spectrum(cells) * compute_reference_spectrum(pattern).conj())
        / CELLS_PER_SIDE**2
    )
    expected = (cells * np.roll(pattern, (dy, dx), (0, 1))).sum()
    assert abs(response[CELLS_PER_SIDE // 2 + dy, CELLS_PER_SIDE // 2 + dx] - expected) < 1e-3


@given(seeds, st.integers(-15, 15), st.integers(-15, 15))
def test_shift_spectrum_inverts_a_spatial_shift(seed, dx, dy):
    cells = generate_band_limited_cells(seed)
    assert_close(
        shift_spectrum(compute_reference_spectrum(np.roll(cells, (dy, dx), (0, 1))), dx, dy),
        compute_reference_spectrum(cells),
    )


@given(seeds, st.booleans())
def test_row_and_column_weighting_match_spatial_weighting(seed, differentiate):
    cells = generate_band_limited_cells(seed)
    weights = np.random.default_rng(seed).random(CELLS_PER_SIDE)
    derivative = 2j * np.pi * np.fft.fftfreq(CELLS_PER_SIDE)
    for weighting_class, shape, axis in ((RowWeighting, (-1, 1), 0), (ColumnWeighting, (1, -1), 1)):
        expected = cells * weights.reshape(shape)
        if differentiate:
            expected = np.fft.ifft(np.fft.fft(expected, axis=axis) * derivative.reshape(shape), axis=axis).real
        assert_close(
            weighting_class(weights, differentiate)(compute_reference_spectrum(cells).conj()),
            compute_reference_spectrum(expected).conj(),
        )
