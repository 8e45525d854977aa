"""Discrete Fourier transforms of the search window's cells, computed as small matrix products.

The matrices include the cosine window at no cost, and omit the high frequencies, where the desired response has no
energy. A spectrum has shape (channels, y frequencies, x frequencies).
"""

import numpy as np

from kit.lite.features import CELL_OFFSETS, CELLS_PER_SIDE, Array

HIGHEST_FREQUENCY = 11

# In radians per cell. The spectrum of a real image is conjugate-symmetric, so half is stored and weighted twice.
FREQUENCIES_Y = 2 * np.pi * np.arange(-HIGHEST_FREQUENCY, HIGHEST_FREQUENCY + 1) / CELLS_PER_SIDE
FREQUENCIES_X = FREQUENCIES_Y[HIGHEST_FREQUENCY:]
SYMMETRY_WEIGHTS = np.where(FREQUENCIES_X, 2, 1).astype(np.float32)
RESPONSE_SHIFTS = np.arange(CELLS_PER_SIDE) - CELLS_PER_SIDE // 2  # per row or column of a response map, in cells


def _build_dft_matrix(rows: Array, columns: Array, weights: Array | float = 1.0) -> Array:
    return np.asarray(np.exp(-1j * np.outer(rows, columns)) * weights, np.complex64)


_COSINE_WINDOW = np.cos(np.pi * CELL_OFFSETS / CELLS_PER_SIDE)
_FORWARD_DFT_Y = _build_dft_matrix(FREQUENCIES_Y, CELL_OFFSETS, _COSINE_WINDOW)
_INVERSE_DFT_Y = _build_dft_matrix(-RESPONSE_SHIFTS, FREQUENCIES_Y)
# Complex columns are stored as pairs of real ones, so the transforms along x are real matrix products.
_FORWARD_DFT_X = _build_dft_matrix(CELL_OFFSETS, FREQUENCIES_X, _COSINE_WINDOW[:, None]).view(np.float32)
_INVERSE_DFT_X = _build_dft_matrix(RESPONSE_SHIFTS, FREQUENCIES_X, SYMMETRY_WEIGHTS).view(np.float32).T.copy()
_PHASE_RAMP_Y, _PHASE_RAMP_X = (
    (1j * FREQUENCIES_Y[:, None]).astype(np.complex64),
    (1j * FREQUENCIES_X).astype(np.complex64),
)


def compute_spectrum(channels: Array) -> Array:
    """Return the windowed spectrum of `channels`, which has shape (channel count * CELLS_PER_SIDE, CELLS_PER_SIDE)."""
    return np.asarray(
        _FORWARD_DFT_Y @ channels.dot(_FORWARD_DFT_X).view(np.complex64).reshape(-1, CELLS_PER_SIDE, len(FREQUENCIES_X))
    )


def invert_spectrum(spectrum: Array) -> Array:
    """Return the response map of a single-channel `spectrum`, with rows and columns as in `RESPONSE_SHIFTS`."""
    return np.asarray(_INVERSE_DFT_Y.dot(spectrum).view(np.float32).dot(_INVERSE_DFT_X))


def shift_spectrum(spectrum: Array, dx: float, dy: float) -> Array:
    """Recentre `spectrum` on the offset (`dx`, `dy`), in cells. The phase shift avoids extracting a second patch."""
    return np.asarray(spectrum * (np.exp(_PHASE_RAMP_Y * dy) * np.exp(_PHASE_RAMP_X * dx)))


class RowWeighting:
    """Multiplies each row of a filter's spatial coefficients by a weight, and optionally differentiates along y.

    It operates on the conjugate spectrum, the form in which filters are stored.
    """

    def __init__(self, weights: Array, differentiate: bool = False) -> None:
        self._matrix = _build_dft_matrix(-FREQUENCIES_Y, CELL_OFFSETS, weights / CELLS_PER_SIDE) @ _build_dft_matrix(
            CELL_OFFSETS, FREQUENCIES_Y
        )
        if differentiate:
            self._matrix *= -_PHASE_RAMP_Y

    def __call__(self, conjugate: Array) -> Array:
        return np.asarray(self._matrix @ conjugate)


class ColumnWeighting:
    """The equivalent of `RowWeighting` along x.

    A spectrum omits the negative x frequencies. They are the conjugates of the values in the mirrored row, which is the
    row with the opposite y frequency.
    """

    def __init__(self, weights: Array, differentiate: bool = False) -> None:
        forward = _build_dft_matrix(
            CELL_OFFSETS, -FREQUENCIES_X, weights[:, None] / CELLS_PER_SIDE * (-_PHASE_RAMP_X if differentiate else 1)
        )
        self._row_matrix = _build_dft_matrix(FREQUENCIES_X, CELL_OFFSETS) @ forward
        self._mirrored_row_matrix = (
            _build_dft_matrix(-FREQUENCIES_X, CELL_OFFSETS, SYMMETRY_WEIGHTS[:, None] - 1) @ forward
        )

    def __call__(self, conjugate: Array) -> Array:
        rows, mirrored = (half.reshape(-1, len(FREQUENCIES_X)) for half in (conjugate, conjugate[..., ::-1, :].conj()))
        return np.asarray(rows.dot(self._row_matrix) + mirrored.dot(self._mirrored_row_matrix)).reshape(conjugate.shape)
