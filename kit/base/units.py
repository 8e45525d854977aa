"""Parse and format sizes, durations and instruction counts."""

import re

from kit.base.errors import InputError

MIB = 2**20
PI3_MEMORY_LIMIT_BYTES = 862 * MIB  # what a Raspberry Pi 3 leaves for programs


def parse_size(text: str) -> int | None:
    """Return the bytes in a size such as `862M` or `2GiB`, or None for `none`. Units are binary, as in Docker."""
    if text.lower() == "none":
        return None
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([kmg])(?:i?b)?", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise InputError(f"'{text}' is not a size. Give a number above 0 with a unit, such as 862M or 2G, or 'none'.")
    return int(float(match[1]) * 1024 ** ("kmg".index(match[2]) + 1))


def parse_duration_s(text: str) -> float:
    """Return the seconds in a duration such as `90`, `90s`, `30m` or `1h30m`."""
    number_pattern = r"(\d{1,9}(?:\.\d+)?)"
    match = re.fullmatch(
        rf"(?:{number_pattern}h)?(?:{number_pattern}m(?:in)?)?(?:{number_pattern}s?)?", text.strip().lower()
    )
    parts = match.groups() if match else ()
    seconds = sum(float(part or 0) * unit_s for part, unit_s in zip(parts, (3600, 60, 1), strict=False))
    if not seconds:
        raise InputError(f"'{text}' is not a duration. Write it like 90s, 30m or 1h30m.")
    return seconds


def format_size(size_bytes: float) -> str:
    return f"{size_bytes / MIB:,.0f} MiB"


def format_size_argument(size_bytes: int | None) -> str:
    """Return `size_bytes` as text that `parse_size` parses to the same value."""
    return "none" if not size_bytes else f"{size_bytes // MIB}M" if size_bytes % MIB == 0 else f"{size_bytes / 1024}K"


def format_duration(seconds: float) -> str:
    minutes, remaining_s = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{remaining_s:02}"


def parse_instruction_count(text: str) -> float:
    """Return the number in an instruction count such as `20M`, `1.5G`, `20e6` or `20000000`."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?(?:e\d{1,2})?) ?([kmg]?)", text.strip().lower())
    count = float(match[1]) * 1000 ** ("kmg".find(match[2] or " ") + 1) if match else 0
    if count < 10_000:  # No update takes so few instructions, so the unit must be missing.
        raise InputError(f"'{text}' is not a likely count of instructions. Write 20 million as 20M.")
    return float(count)


def format_instruction_count(count: float) -> str:
    return f"{count / 1e6:,.4g}M" if count < 1e10 else f"{count / 1e6:,.0f}M"
