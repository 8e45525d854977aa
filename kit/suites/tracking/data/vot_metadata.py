"""Read the `sequence` file of the VOT toolkit, which states where a sequence's frames and ground truth are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from kit.base.errors import InputError
from kit.base.files import read_text
from kit.data.frames import list_frames

CHANNELS = ("color", "depth", "ir")  # The toolkit's default channel is the first of these that a sequence has.
_PROPERTY = re.compile(r"\s*([\w.-]+)\s*=([^#]*)")
_FRAME_PATTERN = re.compile(r"([^%]*)%\d*[diu]([^%]*)")


@dataclass(frozen=True, kw_only=True)
class Channel:
    # In the VOT toolkit, a channel is one image stream of a sequence: colour, depth or infrared.
    directory: Path
    name_pattern: re.Pattern[str]  # Its group is the frame number.
    frame_count: int | None

    def select_frames(self, frames: dict[str, str], row_count: int) -> dict[str, str]:
        """Return the channel's subset of `frames`, or all of them if they were renamed and none matches the pattern."""
        numbers = {name: int(match[1]) for name in frames if (match := self.name_pattern.fullmatch(name))}
        # The toolkit reads frames 1 to `frame_count`, but a complete set of frames numbered from 0 is also accepted.
        names_in_range = [name for name, number in numbers.items() if 1 <= number <= (self.frame_count or number)]
        names = names_in_range if len(names_in_range) in (row_count, self.frame_count) else list(numbers)
        return {name: frames[name] for name in names} or frames


def read_properties(path: Path | None) -> dict[str, str]:
    """Return the `key=value` lines of the file at `path`, or an empty dict if there is no such file."""
    text = read_text(path) if path and path.is_file() else ""
    return {
        match[1].lower(): value
        for line in text.splitlines()
        if (match := _PROPERTY.match(line)) and (value := match[2].strip(" \t\"'"))
    }


def resolve_path(directory: Path, value: str) -> Path | None:
    """Return the path that a property's `value` names, or None if that path is outside `directory`.

    The dataset's lock file has no checksums for files outside `directory`.
    """
    relative_path = Path(os.path.relpath(directory / value.replace("\\", "/"), directory))
    return None if ".." in relative_path.parts else directory / relative_path


def find_ground_truth(directory: Path, properties: dict[str, str], default_path: Path | None) -> Path | None:
    value = properties.get("groundtruth", "groundtruth.txt")
    if value == "groundtruth.txt":
        return default_path
    if (path := resolve_path(directory, value)) is None or not path.is_file():
        raise InputError(f"{directory / 'sequence'}: groundtruth must name a file in {directory}, got '{value[:80]}'.")
    return path


def find_channel(directory: Path, properties: dict[str, str], default_directory: Path) -> Channel | None:
    """Return the default channel, or None if `default_directory` applies because the channel is not in `directory`."""
    key = next((key for name in CHANNELS if (key := f"channels.{name}") in properties), None)
    if key is None or (path := resolve_path(directory, properties[key])) is None:
        return None
    if not path.suffix or path.is_dir():
        path /= "%08d.jpg"
    if not path.parent.is_dir() and list_frames(default_directory):
        return None
    if not (match := _FRAME_PATTERN.fullmatch(path.name)):
        raise InputError(
            f"{directory / 'sequence'}: {key} must be a directory or a pattern like color/%08d.jpg, "
            f"got '{properties[key][:80]}'."
        )
    length = properties.get("length", "")  # The toolkit ignores a value that is not an integer.
    return Channel(
        directory=path.parent,
        name_pattern=re.compile(rf"{re.escape(match[1])}(\d+){re.escape(match[2])}", re.IGNORECASE),
        frame_count=int(length) if re.fullmatch(r"[1-9]\d{0,8}", length) else None,
    )
