"""Lists the image files in a directory in capture order, and validates their names."""

import os
import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path

from kit.base.errors import InputError
from kit.base.text import decode_file_name

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp")
MIN_TIMESTAMP_DIGITS = 9  # A Unix timestamp has at least this many digits, and a frame number has fewer.
_DOTTED_NUMBER_PATTERN = re.compile(r"(\d+)\.(\d+)")
# Label Studio prepends HASH- to an uploaded file, and HASH__ to a file that it downloads for an export.
LABEL_STUDIO_PREFIX = re.compile(r"^([0-9a-f]{8})(?:-|__)(?=[^.])")
# Roboflow exports NAME.jpg as NAME_jpg.rf.HASH.jpg.
ROBOFLOW_SUFFIX = re.compile(r"(?:_(?:jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9a-z]+(?=\.\w+$)", re.IGNORECASE)


def get_stem(name: str) -> str:
    return name.rpartition(".")[0]


def make_natural_sort_key(name: str) -> list[int | str]:
    """Return a case-insensitive key that compares digits as integers: frame2 sorts before Frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def get_original_names(names: Collection[str]) -> dict[str, str]:
    """Map each file name in `names` to that name without the hashes that Label Studio and Roboflow add."""
    original_names = {name: ROBOFLOW_SUFFIX.sub("", name) for name in names}
    # A date or a zero-padded counter also has eight digits, so the prefixes are hashes only if one has a letter.
    while any(
        (match := LABEL_STUDIO_PREFIX.match(name)) and not match[1].isdecimal() for name in original_names.values()
    ):
        original_names = {name: LABEL_STUDIO_PREFIX.sub("", original) for name, original in original_names.items()}
    return original_names


def _make_decimal_sort_key(name: str) -> list[Decimal | str]:
    """Return a key that compares dotted numbers as decimals: 0.12 sorts before 0.2."""
    parts = re.split(r"(\d+(?:\.\d+)?)", get_stem(name).lower())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def _are_dots_decimal_points(names: Collection[str]) -> bool | None:
    """Return whether the dots in `names` are decimal points, or None if that is ambiguous.

    In 7.12.jpg, the 12 may be hundredths of a second or a counter.
    """
    matches = [match for name in names for match in _DOTTED_NUMBER_PATTERN.finditer(get_stem(name))]
    fractions = [match[2] for match in matches if len(match[2]) > 1]
    # Unless they are padded, a counter has no leading zeros and a printed fraction has no trailing zeros.
    has_leading_zero = any(digits[0] == "0" for digits in fractions)
    has_trailing_zero = any(digits[-1] == "0" for digits in fractions)
    if has_leading_zero != has_trailing_zero:
        return has_leading_zero
    return True if not has_leading_zero and any(len(match[1]) >= MIN_TIMESTAMP_DIGITS for match in matches) else None


def list_frames(directory: Path) -> dict[str, str]:
    """Map each image's name to its real path, in frame order. Hidden files, such as macOS's ._ files, are skipped."""
    if not directory.is_dir():
        return {}
    with os.scandir(directory.resolve()) as entries:
        images = [entry for entry in entries if entry.name.lower().endswith(IMAGE_SUFFIXES) and entry.name[0] != "."]
    paths = {
        decode_file_name(entry.name): os.path.realpath(entry.path) if entry.is_symlink() else entry.path
        for entry in images
    }
    original_names = get_original_names(paths)
    names = sorted(paths, key=lambda name: (make_natural_sort_key(original_names[name]), name))
    if _are_dots_decimal_points(original_names.values()):
        names.sort(key=lambda name: _make_decimal_sort_key(original_names[name]))
    return {name: paths[name] for name in names}


def check_single_series(directory: Path, names: Collection[str]) -> None:
    """Raise `InputError` unless `names`, from `list_frames`, are unambiguously the ordered frames of one video."""
    original_names = get_original_names(names)
    patterns = {name: re.sub(r"\d+(\.\d+)?", "#", get_stem(original_names[name]).lower()) for name in names}
    common_pattern, match_count = (Counter(patterns.values()).most_common(1) or [("", 0)])[0]
    outliers = (
        [name for name in names if patterns[name] != common_pattern]
        if "#" in common_pattern and 2 * match_count >= len(names)
        else []
    )
    if outliers:
        example = next(name for name in names if patterns[name] == common_pattern)
        raise InputError(
            f"{directory / outliers[0]} is not named like the other frames, such as {example}. "
            "If it is a copy or not a frame, move it out of the directory; otherwise rename it."
        )
    name_by_key: dict[tuple[int | str, ...], str] = {}
    ordered_names = list(original_names.values())
    is_decimal = _are_dots_decimal_points(ordered_names)
    for name, original in original_names.items():
        frame_key = (get_stem(original),) if is_decimal else tuple(make_natural_sort_key(get_stem(original)))
        if (duplicate := name_by_key.setdefault(frame_key, name)) != name:
            raise InputError(f"{directory}: {duplicate} and {name} are the same frame. Move one out of the directory.")
    has_dotted_number = any(_DOTTED_NUMBER_PATTERN.search(get_stem(name)) for name in ordered_names)
    if has_dotted_number and is_decimal is None and sorted(ordered_names, key=_make_decimal_sort_key) != ordered_names:
        raise InputError(
            f"{directory}: the order of the frames depends on whether the dots in their names are decimal points. "
            "Rename them with the same number of digits after the dot."
        )


def parse_frame_number(name: str) -> int | None:
    numbers = re.findall(r"\d+", get_stem(ROBOFLOW_SUFFIX.sub("", name)))
    return int(numbers[-1]) if numbers else None


def parse_frame_numbers(names: Collection[str]) -> list[int] | None:
    """Return the frame numbers in `names`, or None unless exactly one number varies and it is not a timestamp."""
    names = list(get_original_names(names).values())
    rows = [re.findall(r"\d+", get_stem(name)) for name in names]
    if len({len(row) for row in rows}) != 1 or _are_dots_decimal_points(names):
        return None
    varying_columns = [column for column in zip(*rows, strict=True) if len(set(column)) > 1]
    numbers = list(map(int, varying_columns[0])) if len(varying_columns) == 1 else []
    return numbers if numbers and len(str(max(numbers))) < MIN_TIMESTAMP_DIGITS else None


def is_image_truncated(content: bytes) -> bool:
    if content.startswith(b"\xff\xd8"):
        # In a JPEG, the end-of-image marker (FF D9) must follow a start-of-scan marker (FF DA). Phones append data
        # after the image, so search from the first start-of-scan marker instead of checking the last bytes.
        return content.find(b"\xff\xd9", max(content.find(b"\xff\xda"), 0)) < 0
    return not content or (content.startswith(b"\x89PNG") and b"IEND" not in content[-4096:])
