"""Monitor the conditions of one run, and decide whether they disturbed its timings."""

import time
from collections.abc import Callable

import numpy as np

from kit.base.array_types import FloatArray
from kit.base.units import MIB
from kit.bundle.records import Conditions
from kit.system.sensors import OCCURRED_SHIFT, SensorReading, Sensors, list_flag_names

SENSOR_INTERVAL_S = 0.25
MAX_SAMPLES = 256
SAMPLE_COLUMNS = (
    "time_s",
    "memory_bytes",
    "temperature_c",
    "clock_hz",
    "throttle_bits",
    "swapped_bytes",
    "other_load_s",
)
# "Other load" is the CPU time that processes other than the worker use on the measured CPUs. The kernel counts idle
# time in hundredths of a second, so a load below this minimum cannot be distinguished from none.
MIN_OTHER_LOAD_S = 0.1
MAX_OTHER_LOAD_FRACTION = 0.1
MAX_SWAPPED_BYTES = MIB

# A run should start well below the temperature at which the board throttles.
COOLING_THRESHOLD_C = 70.0
COOLING_THRESHOLD_3B_PLUS_C = 55.0
COOLING_POLL_INTERVAL_S = 0.5
COOLING_TIMEOUT_S = 30.0


class ConditionMonitor:
    def __init__(self, sensors: Sensors, cpus: list[int]) -> None:
        self._sensors = sensors
        self._cpus = cpus
        self._first_reading = self._last_reading = sensors.read(cpus)
        self._start_time = self._last_reading_time = time.monotonic()
        self._throttle_flags = self._compute_active_flags(self._first_reading)
        self._are_flags_known = self._first_reading.throttle_bits is not None
        self._max_temperature_c = self._first_reading.temperature_c
        self._min_clock_hz = self._first_reading.clock_hz
        self._other_load_s: float | None = None
        self._rows: list[tuple[float | None, ...]] = []
        self._row_interval_s = 0.0

    def sample(self, memory_bytes: int, read_worker_cpu_s: Callable[[], float]) -> None:
        now = time.monotonic()
        if now - self._last_reading_time >= SENSOR_INTERVAL_S:
            self._read_sensors(now, read_worker_cpu_s())
        elapsed_s = now - self._start_time
        if not self._rows or elapsed_s - (self._rows[-1][0] or 0) >= self._row_interval_s:
            self._rows.append(self._build_row(elapsed_s, memory_bytes))
        if len(self._rows) > MAX_SAMPLES:
            # A long run keeps fewer samples per second. Extremes and throttle flags are stored separately.
            self._rows = self._rows[::2]
            self._row_interval_s = elapsed_s / len(self._rows)

    def finish(self, worker_cpu_s: float, worker_samples: list[tuple[float, int]]) -> None:
        """Take the last reading, and merge in `worker_samples`, so that even the shortest run has memory samples.

        Each sample is a monotonic time in seconds and a resident size in bytes.
        """
        now = time.monotonic()
        self._read_sensors(now, worker_cpu_s)
        empty_sensor_columns = (None,) * (len(SAMPLE_COLUMNS) - 2)
        self._rows += [
            (round(sample_time - self._start_time, 3), resident_bytes, *empty_sensor_columns)
            for sample_time, resident_bytes in worker_samples
        ]
        self._rows.sort(key=lambda row: row[0] or 0)
        self._rows.append(self._build_row(now - self._start_time, None))

    def _build_row(self, elapsed_s: float, memory_bytes: int | None) -> tuple[float | None, ...]:
        return (
            round(elapsed_s, 3),
            memory_bytes,
            self._last_reading.temperature_c,
            self._last_reading.clock_hz,
            self._last_reading.throttle_bits,
            self._compute_swapped_bytes(),
            self._other_load_s,
        )

    def _read_sensors(self, now: float, worker_cpu_s: float) -> None:
        reading = self._last_reading = self._sensors.read(self._cpus)
        self._last_reading_time = now
        self._throttle_flags |= self._compute_active_flags(reading)
        self._are_flags_known &= reading.throttle_bits is not None
        self._max_temperature_c = max(filter(None, (self._max_temperature_c, reading.temperature_c)), default=None)
        self._min_clock_hz = min(filter(None, (self._min_clock_hz, reading.clock_hz)), default=None)
        if reading.idle_s is not None and self._first_reading.idle_s is not None:
            busy_s = (now - self._start_time) * len(self._cpus) - (reading.idle_s - self._first_reading.idle_s)
            self._other_load_s = round(max(0.0, busy_s - worker_cpu_s), 2)

    def _compute_active_flags(self, reading: SensorReading) -> int:
        """Return the throttle flags that are set in `reading`, or that have occurred since the run began."""
        bits = reading.throttle_bits or 0
        return bits | bool(reading.under_voltage) | (bits & ~(self._first_reading.throttle_bits or 0)) >> OCCURRED_SHIFT

    def _compute_swapped_bytes(self) -> int | None:
        before, after = self._first_reading.swapped_bytes, self._last_reading.swapped_bytes
        return None if before is None or after is None else after - before

    def build_sample_columns(self) -> dict[str, FloatArray]:
        return dict(zip(SAMPLE_COLUMNS, np.array(self._rows, dtype=float).T, strict=True))

    def summarise_conditions(self, swap_allowed: bool, was_paused: bool) -> Conditions:
        flags = list_flag_names(self._throttle_flags)
        swapped_bytes = self._compute_swapped_bytes()
        capacity_s = (self._last_reading_time - self._start_time) * len(self._cpus)
        other_load_fraction = None if self._other_load_s is None else round(self._other_load_s / capacity_s, 3)
        limit_c = self._sensors.throttling_temperature_c
        disturbance_checks = {
            **dict.fromkeys((flag.replace("_", " ") for flag in flags), True),
            "hot enough to throttle": not self._are_flags_known
            and limit_c
            and (self._max_temperature_c or 0) >= limit_c,
            "other load on the measured CPU": (other_load_fraction or 0) > MAX_OTHER_LOAD_FRACTION
            and (self._other_load_s or 0) > MIN_OTHER_LOAD_S,
            "swapping": (swapped_bytes or 0) > MAX_SWAPPED_BYTES and not swap_allowed,
            "a pause": was_paused,
        }
        return Conditions(
            max_temperature_c=self._max_temperature_c,
            min_clock_hz=self._min_clock_hz,
            throttling=flags if flags or self._are_flags_known else None,
            swapped_bytes=swapped_bytes,
            other_load=other_load_fraction,
            disturbances=[reason for reason, applies in disturbance_checks.items() if applies],
        )


def is_hot(sensors: Sensors) -> bool:
    limit_c = sensors.throttling_temperature_c
    return limit_c is not None and (sensors.read_temperature_c() or 0) >= (
        COOLING_THRESHOLD_C if limit_c > COOLING_THRESHOLD_C else COOLING_THRESHOLD_3B_PLUS_C
    )


def wait_until_cool(sensors: Sensors) -> None:
    """Wait until the board is cool, or has stopped getting cooler."""
    lowest_c, lowest_time = float("inf"), time.monotonic()
    while is_hot(sensors) and time.monotonic() - lowest_time < COOLING_TIMEOUT_S:
        if (temperature_c := sensors.read_temperature_c() or 0) <= lowest_c - 1:
            lowest_c, lowest_time = temperature_c, time.monotonic()
        time.sleep(COOLING_POLL_INTERVAL_S)
