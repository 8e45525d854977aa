"""Read files in /proc and /sys. Any of them may be absent, so an unreadable file gives None or an empty result."""

from pathlib import Path

ROOT = Path("/")


def read_text(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return None


def read_integer(path: Path, base: int = 10) -> int | None:
    try:
        return int(read_text(path) or "", base)
    except ValueError:
        return None


def read_counters(path: Path) -> dict[str, int]:
    """Parse lines of the form `name value` or `Name: value kB`. Values in kB are converted to bytes."""
    counters = {}
    for line in (read_text(path) or "").splitlines():
        name, value, *unit = [*line.split(), "", ""]
        if value.isdigit():
            counters[name.rstrip(":")] = int(value) * (1024 if unit[0] == "kB" else 1)
    return counters


def read_key_values(path: Path, separator: str) -> dict[str, str]:
    return parse_key_values(read_text(path) or "", separator)


def parse_key_values(text: str, separator: str) -> dict[str, str]:
    pairs = (line.partition(separator) for line in text.splitlines())
    return {name.strip(): value.strip(' \t"') for name, _, value in pairs}
