"""The options of a benchmark. Each is declared once, here: the command line is derived from these fields."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from kit.backends.registry import select_backend
from kit.backends.spec import Architecture, BackendSpec, Flavour
from kit.base.errors import InputError
from kit.base.units import PI3_MEMORY_LIMIT_BYTES, format_size_argument, parse_duration_s, parse_size

T = TypeVar("T")
MAX_SCALE = 8
MAX_REPEAT_COUNT = 1000
MAX_SEED = 2**30
MAX_SHARD_COUNT = 10_000
# Timeouts for one frame. Boosting's initialisation on a large box is the slowest, and up to 40 times slower in QEMU.
DEFAULT_TIMEOUT_S = 120.0
EMULATED_TIMEOUT_S = 1200.0


def declare_option(default: T, help_text: str, metavar: str | None = None, flag: str = "", **metadata: bool) -> T:
    """Return a field of `Options`. Its flag is derived from the field's name unless `flag` is given.

    With `for_worker=True`, a value other than `default` is stored in the bundle's `settings.options`, and the worker
    finds it in `recorder.options`.
    """
    return dataclasses.field(
        default=default, metadata={"help": help_text, "metavar": metavar, "flag": flag, **metadata}
    )


def format_flag(option: dataclasses.Field[Any]) -> str:
    return str(option.metadata["flag"] or f"--{option.name.replace('_', '-')}")


@dataclass(frozen=True)
class Options:
    """The options of `kit run` and `kit features`. Construction validates them, before any work starts."""

    out: str | Path | None = declare_option(None, "The bundle to write or add to. [default: in ./results]", "BUNDLE")
    memory: str = declare_option(
        format_size_argument(PI3_MEMORY_LIMIT_BYTES), "A run's resident memory limit, or `none`.", "SIZE"
    )
    swap: str = declare_option("none", "The memory that a run may use beyond --memory, as swap.", "SIZE")
    timeout_s: float | None = declare_option(
        None,
        f"Seconds allowed for one frame. [default: {DEFAULT_TIMEOUT_S:g}; emulated {EMULATED_TIMEOUT_S:g}]",
        "S",
        "--timeout",
    )
    cpu: int | None = declare_option(None, "The CPU to measure on. [default: the last of the fastest CPUs]", "N")
    jobs: int | Literal["auto"] = declare_option(1, "Concurrent runs, each on its own physical core.", "N|auto")
    repeat: int = declare_option(1, "Execute each run N times, with consecutive seeds.", "N")
    seed: int = declare_option(0, "The seed of the random number generators.", "N")
    scales: Sequence[float] = declare_option((1.0,), "Resize frames by this factor. Repeatable.", "F", "--scale")
    threads: Sequence[int] = declare_option((1,), "The threads, and cores, of each run. Repeatable.", "N")
    time_limit: str | None = declare_option(None, "Run only a sample of sequences that fits this time.", "30m")
    shard: str | None = declare_option(None, "Run only part I of N, for `kit merge`.", "I/N")
    docker: Architecture | None = declare_option(None, "Run in the image for this architecture.")
    flavour: Flavour = declare_option("stock", "The OpenCV build in the image.")
    requirements: str | Path | None = declare_option(None, "Add your tracker's packages to the image.", "FILE")
    on: Sequence[str] = declare_option((), "USER@HOST, repeatable; or virtual-pi, to count instructions.", "BOARD")
    quick: bool = declare_option(False, "Measure accuracy locally; estimate board speed from the first frames.")
    local: str | Path | None = declare_option(None, "For --quick: the bundle of this machine's runs.", "BUNDLE")
    retry_failed: bool = declare_option(False, "Repeat failed and disturbed runs.")
    mix_conditions: bool = declare_option(False, "Add runs to a bundle although the CPU governor has changed.")
    label: str | None = declare_option(None, "Your own name for these runs, shown in titles.", "TEXT")
    commit: str | None = declare_option(None, "The commit of your code, to record with these runs.", "REV")

    def __post_init__(self) -> None:
        is_job_count = isinstance(self.jobs, int) and self.jobs > 0
        for name, is_valid, requirement in (
            ("timeout_s", self.timeout_s is None or 0 < self.timeout_s < 1e9, "greater than 0 and less than 1e9"),
            ("jobs", is_job_count or self.jobs == "auto", "1 or more, or auto"),
            ("repeat", 1 <= self.repeat <= MAX_REPEAT_COUNT, f"from 1 to {MAX_REPEAT_COUNT}"),
            ("seed", 0 <= self.seed <= MAX_SEED, f"from 0 to {MAX_SEED}"),
            ("scales", all(0 < scale <= MAX_SCALE for scale in self.scales), f"greater than 0 and at most {MAX_SCALE}"),
            ("threads", min(self.threads, default=0) >= 1, "1 or more"),
            ("on", not isinstance(self.on, str), "a list, such as ['virtual-pi']"),
        ):
            if not is_valid:
                flag = format_flag(self.__dataclass_fields__[name])
                raise InputError(f"{flag} must be {requirement}, got {getattr(self, name)}.")
        if self.quick and not self.on:
            raise InputError("--quick estimates a board's speed. Add --on USER@HOST or --on virtual-pi.")
        if self.local is not None and not self.quick:
            raise InputError(f"--local {self.local} applies only with --quick. Add --quick, or remove --local.")
        # Reading these cached properties parses and validates their options.
        _ = self.memory_limit_bytes, self.swap_bytes, self.time_limit_s, self.shard_position, self.backend

    @cached_property
    def memory_limit_bytes(self) -> int | None:
        return parse_size(self.memory)

    @cached_property
    def swap_bytes(self) -> int:
        return parse_size(self.swap) or 0

    @cached_property
    def time_limit_s(self) -> float | None:
        return parse_duration_s(self.time_limit) if self.time_limit else None

    @cached_property
    def shard_position(self) -> tuple[int, int] | None:
        """The number of this shard, counted from 1, and the number of shards."""
        if self.shard is None:
            return None
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARD_COUNT:
            raise InputError(f"--shard must be I/N with I from 1 to N, such as 2/4, got {self.shard}.")
        return int(match[1]), int(match[2])

    @cached_property
    def backend(self) -> BackendSpec:
        return select_backend(
            on=tuple(self.on),
            docker=self.docker,
            flavour=self.flavour,
            requirements=self.requirements,
            max_thread_count=max(self.threads),
        )

    @property
    def worker_options(self) -> dict[str, Any]:
        """The options declared with `for_worker=True` that differ from their defaults."""
        return {
            option.name: getattr(self, option.name)
            for option in dataclasses.fields(self)
            if option.metadata.get("for_worker") and getattr(self, option.name) != option.default
        }
