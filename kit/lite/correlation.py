"""A linear multi-channel correlation filter, trained online by gradient descent, and its scale estimator.

The filter trains on the current sample and on a replay buffer, so it adapts as the target rotates and retains earlier
appearances. Spatial regularisation decays its coefficients outside the target, where static background would dominate.
"""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from kit.lite.features import CELL_OFFSETS, Array
from kit.lite.fourier import (
    FREQUENCIES_X,
    FREQUENCIES_Y,
    SYMMETRY_WEIGHTS,
    ColumnWeighting,
    RowWeighting,
    invert_spectrum,
)

REGULARISATION = 5.0
# A step size is the fraction of the error on a sample that one gradient step removes.
CURRENT_STEP_SIZE = 0.12
REPLAY_STEP_SIZE = 0.45
INITIAL_STEP_COUNT = 10
ENERGY_LEARNING_RATE = 0.1
BACKGROUND_DECAY = 0.3  # the fraction by which coefficients beyond TARGET_RADIUS shrink at each replay step
TARGET_RADIUS = 0.65  # from the window's centre, as a fraction of the target's width along x and its height along y
REPLAY_BUFFER_SIZE = 7  # excludes the initial sample, which is never evicted
# The gains convert derivatives of the filter's peak response to logarithms of scale factors.
SIZE_GAIN = 0.1
ASPECT_GAIN = 0.04
ASPECT_DECAY = 0.003  # The aspect ratio is less reliable than the size, so it decays towards its initial value.
MAX_LOG_SCALE_STEP = 0.06
MEAN_SAMPLE_LEARNING_RATE = 0.02

_WIDTH_DERIVATIVE, _HEIGHT_DERIVATIVE = (
    ColumnWeighting(-CELL_OFFSETS, differentiate=True),
    RowWeighting(-CELL_OFFSETS, differentiate=True),
)


class TrainingSample(NamedTuple):
    spectrum: Array  # of the features, centred on the target
    energy: Array  # the power at each frequency, summed over channels

    @classmethod
    def from_spectrum(cls, spectrum: Array) -> "TrainingSample":
        return cls(spectrum, (spectrum * spectrum.conj()).sum(axis=0).real.copy())


def _compute_decay_weights(length: float) -> Array:
    return np.asarray(1 - BACKGROUND_DECAY * (1 - np.exp(-((CELL_OFFSETS / (TARGET_RADIUS * length)) ** 4))))


class CorrelationFilter:
    """A filter whose desired response is a Gaussian. `target_cells` and `sigma_cells` are (x, y) pairs, in cells."""

    def __init__(
        self, initial_sample: TrainingSample, target_cells: tuple[float, float], sigma_cells: tuple[float, float]
    ) -> None:
        gaussian = np.exp(-((FREQUENCIES_Y[:, None] * sigma_cells[1]) ** 2 + (FREQUENCIES_X * sigma_cells[0]) ** 2) / 2)
        gaussian[gaussian < 1e-4] = 0  # Smaller values become denormal, which makes arithmetic ten times slower.
        self._desired_response = (gaussian / (gaussian * SYMMETRY_WEIGHTS).sum()).astype(np.complex64)  # Its peak is 1.
        self._decay_columns, self._decay_rows = (
            ColumnWeighting(_compute_decay_weights(target_cells[0])),
            RowWeighting(_compute_decay_weights(target_cells[1])),
        )
        self._mean_energy = initial_sample.energy.copy()
        self._initial_sample = initial_sample
        self._replay_buffer: deque[TrainingSample] = deque(maxlen=REPLAY_BUFFER_SIZE)
        self._replay_count = 0
        self.conjugate_spectrum = np.zeros_like(initial_sample.spectrum)
        for _ in range(INITIAL_STEP_COUNT):
            self.replay_sample(step_size=1)

    def compute_response(self, spectrum: Array) -> Array:
        return invert_spectrum((spectrum * self.conjugate_spectrum).sum(axis=0))

    def learn_sample(self, sample: TrainingSample, store_for_replay: bool) -> None:
        cv2.accumulateWeighted(sample.energy, self._mean_energy, ENERGY_LEARNING_RATE)
        self._apply_gradient_step(sample, CURRENT_STEP_SIZE)
        if store_for_replay:
            self._replay_buffer.append(sample)

    def replay_sample(self, step_size: float = REPLAY_STEP_SIZE) -> None:
        """Train on the next stored sample in round-robin order, and then apply spatial regularisation."""
        self._replay_count += 1
        sample_index = self._replay_count % (len(self._replay_buffer) + 1)
        self._apply_gradient_step(
            self._replay_buffer[sample_index - 1] if sample_index else self._initial_sample, step_size
        )
        self.conjugate_spectrum = self._decay_rows(self._decay_columns(self.conjugate_spectrum))

    def _apply_gradient_step(self, sample: TrainingSample, step_size: float) -> None:
        error = self._desired_response - (sample.spectrum * self.conjugate_spectrum).sum(axis=0)
        # Without `np.maximum`, a sample with far more energy than the mean would make the filter diverge.
        error *= step_size / (np.maximum(self._mean_energy, step_size * sample.energy) + REGULARISATION)
        self.conjugate_spectrum += sample.spectrum.conj() * error


def _clamp_log_scale(log_scale: float) -> float:
    return min(max(log_scale, -MAX_LOG_SCALE_STEP), MAX_LOG_SCALE_STEP)


class ScaleEstimator:
    """Estimates the change in width and height from the derivatives of the filter's peak with respect to scale.

    The derivatives come from the spectrum that located the target, so no patch is cropped at other sizes. They are
    small when the target matches poorly, so the box then keeps its size.
    """

    def __init__(self, initial_spectrum: Array) -> None:
        self._spectra = np.array([initial_spectrum * SYMMETRY_WEIGHTS] * 2)  # the current sample and the running mean
        self._log_aspect_offset = 0.0  # log(aspect ratio / initial aspect ratio) / 2

    def estimate_scale_factors(self, spectrum: Array, conjugate_filter: Array) -> tuple[float, float]:
        """Return the scale factors for width and height, from the `spectrum` of a centred sample and the filter."""
        np.multiply(spectrum, SYMMETRY_WEIGHTS, self._spectra[0])
        filters = np.array(
            [conjugate_filter, _WIDTH_DERIVATIVE(conjugate_filter), _HEIGHT_DERIVATIVE(conjugate_filter)]
        ).reshape(3, -1)
        (peak, *slopes), (mean_peak, *mean_slopes) = self._spectra.reshape(2, -1).dot(filters.T).real.tolist()
        float_spectra = self._spectra.view(np.float32)
        cv2.accumulateWeighted(float_spectra[0], float_spectra[1], MEAN_SAMPLE_LEARNING_RATE)
        # The derivatives are non-zero even at the correct scale, so those of the mean sample are subtracted.
        peak_ratio = peak / max(mean_peak, 0.01)
        width_slope, height_slope = (
            slope - peak_ratio * mean_slope for slope, mean_slope in zip(slopes, mean_slopes, strict=True)
        )
        log_size = _clamp_log_scale(SIZE_GAIN * (width_slope + height_slope))
        log_aspect = (
            _clamp_log_scale(ASPECT_GAIN * (width_slope - height_slope)) - ASPECT_DECAY * self._log_aspect_offset
        )
        self._log_aspect_offset += log_aspect
        return math.exp(log_size + log_aspect), math.exp(log_size - log_aspect)
