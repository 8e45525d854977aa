"""Load plugins from the entry points of installed packages."""

import pkgutil
from typing import TypeVar

from kit.base.errors import InputError

T = TypeVar("T")


def list_entry_points(group: str) -> dict[str, str]:
    """Return the `module:object` reference of each entry point in `group`, by name."""
    from importlib import metadata  # Imported lazily, because it is large and would stay in memory during every run.

    return {
        entry_point.name: f"{entry_point.module}:{entry_point.attr}"
        for entry_point in metadata.entry_points(group=group)
    }


def load_plugin(group: str, name: str, expected_type: type[T]) -> T:
    reference = list_entry_points(group)[name]
    try:
        plugin = pkgutil.resolve_name(reference)
    except Exception as error:
        raise InputError(f"The entry point '{name}' ({reference}) could not be loaded: {error}. Correct it.") from None
    if not isinstance(plugin, expected_type):
        raise InputError(f"The entry point '{name}' ({reference}) is not a {expected_type.__name__}. Correct it.")
    return plugin
