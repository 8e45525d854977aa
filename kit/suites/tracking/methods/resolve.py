"""Resolves a `-t` spec: validates the name, and finds and verifies the tracker's files. It does not load OpenCV."""

import importlib.util
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from msgspec.structs import replace

from kit.base.errors import InputError, build_unknown_name_error
from kit.base.files import compute_digest, compute_file_digest, write_atomically
from kit.base.plugins import list_entry_points
from kit.base.serialization import Parameter
from kit.base.text import decode_file_name
from kit.data import inventory
from kit.data.data_directory import find_storage_directory, get_data_directory
from kit.data.digests import compute_cached_digest
from kit.orchestration.method_matching import is_input_file
from kit.runner.method_spec import create_method, expand_sweep, format_spec, parse_spec, resolve_with_short_name
from kit.runner.suite_interface import ResolvedMethod
from kit.suites.tracking.methods import goturn_stub
from kit.suites.tracking.methods.catalogue import TRACKER_GROUPS, TRACKERS
from kit.suites.tracking.worker_arguments import PICKLE_SUFFIX, TrackerSpec

ENTRY_POINT_GROUP = "tracker_kit.trackers"
TRAX_METHOD_NAME = "trax"
_FILE_SPEC = re.compile(rf"(\.py|\{PICKLE_SUFFIX})(:|$)")
_MODULE_SPEC = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")


def expand_tracker_spec(spec: str) -> Sequence[str]:
    return TRACKER_GROUPS.get(spec.lower()) or expand_sweep(spec)


def resolve_tracker(spec: str) -> ResolvedMethod:
    return resolve_with_short_name(_resolve_spec, spec)


def _resolve_spec(spec: str) -> ResolvedMethod:
    name, parameters = parse_spec(spec)
    if name.lower() in TRACKERS:
        return _resolve_built_in_tracker(name.lower(), parameters)
    if name.partition(":")[0] == TRAX_METHOD_NAME:
        return _resolve_trax_tracker(name, parameters)
    if name.partition(":")[0].lower() in TRACKERS:
        raise InputError(f"'{spec}' is not a method. Write it as name:parameter=value,other=value.")
    if _FILE_SPEC.search(name) or _MODULE_SPEC.fullmatch(name) or name in list_entry_points(ENTRY_POINT_GROUP):
        return _resolve_custom_tracker(name, parameters)
    raise build_unknown_name_error("tracker", name, [*TRACKERS, *TRACKER_GROUPS, *list_entry_points(ENTRY_POINT_GROUP)])


def build_tracker_spec(resolved_method: ResolvedMethod) -> TrackerSpec:
    return TrackerSpec(
        name=resolved_method.method.name,
        parameters={**resolved_method.explicit_parameters, **resolved_method.path_parameters},
        entry=resolved_method.class_reference,
        source_file=resolved_method.source_file,
        import_root=resolved_method.import_root,
    )


def _resolve_built_in_tracker(name: str, parameters: dict[str, Parameter]) -> ResolvedMethod:
    info = TRACKERS[name]
    method = create_method(name, parameters, "built_in", implementation="OpenCV" if info.opencv_class else "kit")
    resolved_method = ResolvedMethod(method=method, explicit_parameters=parameters, class_reference=info.entry)
    if info.model_name is None:
        return resolved_method
    if inventory.is_model_present(info.model_name):
        directory = find_storage_directory(info.model_name)
        method = replace(method, files=inventory.verify_model(info.model_name, directory))
        goturn_stub.reject_2016_network(directory)
    elif info.model_name == goturn_stub.MODEL_NAME:
        directory = goturn_stub.ensure_stub_directory()
        method = replace(method, stand_in=True)
    else:
        return replace(
            resolved_method, unavailable_reason=f"its model is missing. Run `kit data fetch {info.model_name}`."
        )
    paths = {parameter: str((directory / file).resolve()) for parameter, file in info.model_parameters}
    return replace(resolved_method, method=method, path_parameters=paths)


def _resolve_custom_tracker(name: str, parameters: dict[str, Parameter]) -> ResolvedMethod:
    """Resolve a user's Python tracker.

    A parameter that is a path, such as to weights, is part of the method: it is hashed, and mounted in Docker.
    """
    string_values = {key: os.path.expanduser(value) for key, value in parameters.items() if isinstance(value, str)}
    # A value without a slash is not treated as a directory, even if one has that name.
    paths = {
        key: Path(expanded_value).resolve()
        for key, expanded_value in string_values.items()
        if is_input_file(expanded_value) or ("/" in expanded_value and os.path.isdir(expanded_value))
    }
    resolved_method = (
        _resolve_file_tracker(name, parameters)
        if _FILE_SPEC.search(name)
        else _resolve_module_tracker(name, parameters)
    )
    files = {f"parameter {key}": path for key, path in paths.items()}
    digests = {name: _compute_content_digest(path) for name, path in files.items()}
    return replace(
        resolved_method,
        method=replace(resolved_method.method, files=resolved_method.method.files | digests),
        file_paths=resolved_method.file_paths | {name: str(path) for name, path in files.items()},
        explicit_parameters=parameters,
        path_parameters={key: str(path) for key, path in paths.items()},
    )


def _compute_content_digest(path: Path) -> str:
    files = [path] if path.is_file() else sorted(child for child in path.rglob("*") if child.is_file())
    return compute_digest("".join(map(compute_cached_digest, files)).encode())


def _resolve_file_tracker(name: str, parameters: dict[str, Parameter]) -> ResolvedMethod:
    file, _, class_name = name.rpartition(":")
    if not class_name.isidentifier() or not file:
        raise InputError(f"'{name}' names no class. Write it as path/to/file.py:Class.")
    source_path = Path(file).expanduser().resolve()
    if not source_path.is_file():
        raise InputError(f"{file}: there is no such file. Check the tracker's path.")
    file_name = decode_file_name(source_path.name)
    method = create_method(f"{file_name}:{class_name}", parameters, "user", implementation="user")
    # A pickle's path contains its content digest and changes when the class is edited, so `source_id` omits the path.
    is_pickled = source_path.suffix == PICKLE_SUFFIX
    return ResolvedMethod(
        method=replace(
            method, label=format_spec(class_name, parameters), files={file_name: compute_file_digest(source_path)}
        ),
        class_reference=f":{class_name}",
        source_file=str(source_path),
        import_root=str(source_path.parent),
        source_id=class_name if is_pickled else f"{source_path}:{class_name}",
        file_paths={} if is_pickled else {file_name: str(source_path)},
    )


def _resolve_module_tracker(name: str, parameters: dict[str, Parameter]) -> ResolvedMethod:
    """Resolve `name`, which is the name of an entry point or `package.module:Class`."""
    entry = list_entry_points(ENTRY_POINT_GROUP).get(name, name)
    # Only the top-level package is looked up: finding a submodule would import the package in the supervisor.
    package = re.split(r"[.:]", entry)[0]
    module_spec = importlib.util.find_spec(package) or PathFinder.find_spec(package, [os.getcwd()])
    if not (module_spec and (location := next(iter(module_spec.submodule_search_locations or ()), module_spec.origin))):
        raise InputError(
            f"'{name}' is in {package}, which is neither installed nor in the current directory. Install it."
        )
    package_path = Path(location).resolve()
    sources = package_path.rglob("*.py") if package_path.is_dir() else [package_path]
    paths = {path.relative_to(package_path.parent).as_posix(): str(path) for path in sorted(sources)}
    files = {name: compute_file_digest(Path(path)) for name, path in paths.items()}
    method = create_method(name, parameters, "user", implementation="user")
    return ResolvedMethod(
        method=replace(method, label=format_spec(name.rpartition(":")[2], parameters), files=files),
        class_reference=entry,
        import_root=str(package_path.parent),
        source_id=f"{package_path}:{entry}",
        file_paths=paths,
    )


def _resolve_trax_tracker(name: str, parameters: dict[str, Parameter]) -> ResolvedMethod:
    """Resolve `trax:./tracker` or, with arguments, `trax:command="./tracker --fast"`.

    The words of the command that name files are hashed as part of the method.
    """
    command = shlex.quote(name.partition(":")[2]) if ":" in name else str(parameters.pop("command", ""))
    try:
        words = shlex.split(command)
    except ValueError:
        words = []
    if parameters or not any(words):
        raise InputError("""A TraX program is given as trax:./program, or as 'trax:command="./program ARGUMENTS"'.""")
    paths = {
        f"word{index}": Path(word).expanduser().absolute()
        for index, word in enumerate(words)
        if is_input_file(os.path.expanduser(word))
    }
    if not shutil.which(paths.get("word0", words[0])):
        raise InputError(f"{words[0]} is not a program that can be run. Check its path, and `chmod +x` it.")
    is_script = re.fullmatch(r"python[\d.]*|(ba)?sh|node|java", Path(words[0]).name) and "word1" in paths
    label = decode_file_name(Path(words[1 if is_script else 0]).name)
    main_key = "word1" if is_script else "word0"
    import_root = str(paths[main_key].parent if main_key in paths else Path.cwd())
    method = create_method(TRAX_METHOD_NAME, {"command": command}, "user", implementation="user, through TraX")
    return ResolvedMethod(
        method=replace(method, label=label, files={key: compute_cached_digest(path) for key, path in paths.items()}),
        explicit_parameters={"command": command},
        path_parameters={key: str(path) for key, path in paths.items()},
        class_reference=f"{__package__}.trax:TraxTracker",
        source_file=str(paths[main_key]) if main_key in paths else None,
        import_root=import_root,
        source_id=import_root,
        file_paths={key: str(path) for key, path in paths.items()},
        command_parameter="command",
    )


def build_class_spec(tracker: type) -> str:
    """Return a spec from which a worker process can load the class `tracker`."""
    import cloudpickle  # Deferred, because only the Python API passes classes and needs cloudpickle.

    module = sys.modules.get(tracker.__module__)
    name = tracker.__name__
    file = getattr(module, "__file__", None)
    if file and tracker.__module__ != "__main__" and getattr(module, name, None) is tracker:
        return f"{tracker.__module__}:{name}" if getattr(module, "__package__", None) else f"{file}:{name}"
    # The class is defined in a notebook, a function, or a script that must not be run again.
    try:
        content = cloudpickle.dumps(tracker)
    except Exception as error:
        raise InputError(f"{name} cannot be sent to another process ({error}). Put it in a file of its own.") from None
    path = get_data_directory() / "classes" / compute_digest(content)[:16] / f"class{PICKLE_SUFFIX}"
    if not path.exists():
        write_atomically(path, content)
    return f"{path}:{name}"
