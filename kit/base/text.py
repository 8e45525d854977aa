"""Sanitise and format text for terminals, file names and messages."""

import re
import unicodedata
from collections.abc import Iterable

MAX_SLUG_BYTES = 64
# Python represents each byte of a file name that is not valid UTF-8 as one of these surrogates.
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def replace_control_characters(text: str) -> str:
    """Replace with `?` each control character in `text`, except newline, because a terminal would interpret it."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", decode_file_name(text))


def decode_file_name(name: str) -> str:
    """Decode the non-UTF-8 bytes of `name` as Windows-1252, since they usually come from a zip made on Windows."""
    return _UNDECODED_BYTE.sub(lambda match: bytes([ord(match[0]) & 0xFF]).decode("cp1252", "replace"), name)


def slugify(text: str) -> str:
    """Return `text` as a portable file name component, keeping non-ASCII letters. Slugs may collide."""
    # The Unicode categories L, M and N are letters, marks and numbers.
    characters = (char if char == "-" or unicodedata.category(char)[0] in "LMN" else "_" for char in text)
    return re.sub("_+", "_", "".join(characters)).strip("_-").encode()[:MAX_SLUG_BYTES].decode(errors="ignore") or "_"


def make_unique_slugs(texts: Iterable[str]) -> dict[str, str]:
    """Return a slug for each of `texts`. All are numbered if any two collide on a case-insensitive file system."""
    slugs = {text: slugify(text) for text in texts}
    if len({slug.casefold() for slug in slugs.values()}) == len(slugs):
        return slugs
    return {text: f"{slug}_{number}" for number, (text, slug) in enumerate(slugs.items(), start=1)}


def extract_last_line(output: bytes | bytearray) -> str:
    """Return the last line of a process's `output`, at most 300 characters, which usually says why it failed."""
    return output.decode(errors="replace").strip().rpartition("\n")[2][-300:]


def format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_with_and(names: list[str], max_items: int = 4) -> str:
    """Return `names` as "a, b and c". Names beyond `max_items` are summarised as "N others"."""
    if len(names) > max_items:
        names = [*names[: max_items - 1], format_quantity(len(names) - max_items + 1, "other")]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
