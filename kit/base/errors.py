"""Errors that are shown to the user. Each message names the file, the cause and the fix."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class KitError(Exception):
    exit_code = 2


class InputError(KitError):
    """An argument is invalid, or an input cannot be parsed."""


class BusyError(InputError):
    """Another process holds the lock on a directory, or is using the board."""


class CheckError(KitError):
    """Data fails a check, such as against its digest, schema or lock file, or a process of the kit fails."""

    exit_code = 1


def build_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> InputError:
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    close_matches = get_close_matches(name.lower(), choices_by_lowercase, n=1)
    hint = f"Did you mean '{choices_by_lowercase[close_matches[0]]}'? " if close_matches else ""
    return InputError(
        f"Unknown {kind} '{name}'. {hint}Choices: {format_truncated_list(choices_by_lowercase.values(), 20) or 'none'}."
    )


def format_truncated_list(items: Iterable[str], max_items: int = 5, separator: str = ", ") -> str:
    item_list = list(items)
    suffix = f" and {len(item_list) - max_items} more" if len(item_list) > max_items else ""
    return separator.join(item_list[:max_items]) + suffix


def convert_os_error(error: OSError) -> KitError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = "Free some space and repeat the command; finished work is kept."
    else:
        fix = "Check the path and its permissions."
    path_prefix = f"{error.filename}: " if error.filename else ""
    return KitError(f"{path_prefix}{error.strerror or error}. {fix}")
