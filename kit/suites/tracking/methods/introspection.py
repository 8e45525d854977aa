"""Reads a tracker's default parameters from its code. This module runs in the subprocess of `runner/probe.py`."""

import inspect
import math
from typing import Any

from msgspec.structs import replace

from kit.base.errors import InputError
from kit.base.serialization import Parameter
from kit.runner.method_spec import apply_defaults
from kit.runner.suite_interface import ResolvedMethod
from kit.suites.tracking.methods import adapters, toolkit_adapters
from kit.suites.tracking.methods.catalogue import TRACKERS
from kit.suites.tracking.methods.resolve import build_tracker_spec
from kit.system.software import find_installed_version

MISSING_ONNXRUNTIME_MESSAGE = (
    "it needs onnxruntime. Install tracker-kit[networks] on a Python for which it has a wheel, or add --docker."
)


def describe_tracker(resolved_method: ResolvedMethod) -> ResolvedMethod:
    """Return `resolved_method` with all its default parameters filled in, or with the reason it is unavailable."""
    method = resolved_method.method
    if resolved_method.class_reference:
        tracker_class = _load_and_validate_class(resolved_method)
        defaults = _inspect_constructor_defaults(resolved_method, tracker_class)
        revision = toolkit_adapters.get_adapter_revision(tracker_class, resolved_method.explicit_parameters)
        method = replace(method, measurement_version=(method.measurement_version or 1) + revision)
        if method.origin == "built_in":
            defaults |= dict(TRACKERS[method.name].default_overrides)
            if TRACKERS[method.name].requires_onnxruntime:
                if not (version := find_installed_version("onnxruntime")):
                    return replace(resolved_method, unavailable_reason=MISSING_ONNXRUNTIME_MESSAGE)
                method = replace(method, implementation=f"kit, onnxruntime {version}")
    else:
        try:
            defaults = adapters.read_opencv_defaults(TRACKERS[method.name])
        except AttributeError:
            return replace(resolved_method, unavailable_reason="this OpenCV lacks it. Run `kit doctor`.")
    parameters = apply_defaults(
        method.name, defaults, resolved_method.explicit_parameters, checks_types=method.origin != "user"
    )
    return replace(
        resolved_method,
        method=replace(method, parameters=parameters),
        explicit_parameters={name: parameters[name] for name in resolved_method.explicit_parameters},
    )


def _load_and_validate_class(resolved_method: ResolvedMethod) -> Any:
    location = resolved_method.source_file or resolved_method.class_reference
    try:
        tracker_class = adapters.load_tracker_class(build_tracker_spec(resolved_method))
    except (Exception, SystemExit) as error:
        raise InputError(f"{location} could not be loaded: {type(error).__name__}: {error}. Correct it.") from None
    if not (
        toolkit_adapters.is_pytracking_class(tracker_class)
        or toolkit_adapters.has_methods(tracker_class, "init", "update")
    ):
        raise InputError(
            f"{location}: {resolved_method.method.label} needs the methods init(frame, box) and update(frame), "
            "or pytracking's initialize and track."
        )
    return tracker_class


def _inspect_constructor_defaults(resolved_method: ResolvedMethod, tracker_class: Any) -> dict[str, Parameter]:
    # The kit sets the parameters that name a built-in tracker's model files.
    model_parameters = (
        dict(TRACKERS[resolved_method.method.name].model_parameters)
        if resolved_method.method.origin == "built_in"
        else {}
    )
    defaults: dict[str, Parameter] = {}
    for name, parameter in inspect.signature(tracker_class).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD or (
            name == "params" and toolkit_adapters.has_params_argument(tracker_class)
        ):
            defaults = dict.fromkeys(resolved_method.explicit_parameters) | defaults
        elif parameter.kind is parameter.VAR_POSITIONAL or name in model_parameters:
            continue
        elif parameter.default is parameter.empty and name not in resolved_method.explicit_parameters:
            raise InputError(
                f"{resolved_method.method.label} needs a value for '{name}'. Add :{name}=VALUE to its name."
            )
        else:
            is_serialisable = type(parameter.default) in (bool, int, str) or (
                type(parameter.default) is float and math.isfinite(parameter.default)
            )
            defaults[name] = parameter.default if is_serialisable else None
    return defaults
