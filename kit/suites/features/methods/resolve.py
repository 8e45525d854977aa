"""Resolves `--detector` and `--descriptor` specs to methods, and validates their parameters.

A component is a detector or a descriptor. Its spec is its name with any parameters, such as `patch:size=9`.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from kit.base.errors import InputError, build_unknown_name_error
from kit.base.serialization import Parameter
from kit.bundle.records import Method
from kit.runner.method_spec import apply_defaults, create_method, format_spec, parse_spec
from kit.runner.suite_interface import ResolvedMethod
from kit.suites.features.methods.catalogue import (
    DEFAULT_THRESHOLDS,
    DESCRIPTORS,
    DETECTORS,
    KIT_IMPLEMENTATION,
    PARAMETER_MAXIMA,
    PATCH_COMPARISONS,
    ComponentSpec,
    uses_numpy_sift,
)

COMPONENT_SEPARATOR = " + "


def _resolve_component(
    kind: str, spec: str, components: Mapping[str, ComponentSpec]
) -> tuple[str, str, dict[str, Parameter]]:
    """Return the component's name, its canonical spec, and its parameters including defaults."""
    typed_name, overrides = parse_spec(spec)
    if (name := typed_name.lower()) not in components:
        raise build_unknown_name_error(kind, typed_name, components)
    parameters = apply_defaults(name, components[name].defaults, overrides)
    for key, value in parameters.items():
        if key == "compare" and value not in PATCH_COMPARISONS:
            raise build_unknown_name_error("comparison", str(value), PATCH_COMPARISONS)
        if type(value) in (int, float) and not 0 < float(value or 0) <= PARAMETER_MAXIMA.get(key, 10**6):
            raise InputError(
                f"{name}: {key} must be above 0 and at most {PARAMETER_MAXIMA.get(key, 10**6):,}, got {value}."
            )
    return name, format_spec(name, overrides), parameters


def resolve_pair(detector_spec: str, descriptor_spec: str) -> ResolvedMethod:
    detector, detector_label, detector_parameters = _resolve_component("detector", detector_spec, DETECTORS)
    descriptor, descriptor_label, descriptor_parameters = _resolve_component("descriptor", descriptor_spec, DESCRIPTORS)
    parameters = {f"detector.{key}": value for key, value in detector_parameters.items()}
    parameters |= {f"descriptor.{key}": value for key, value in descriptor_parameters.items()}
    implementations = [DETECTORS[detector].implementation]
    spec = detector_label
    if descriptor != "none":
        implementations.append(
            KIT_IMPLEMENTATION
            if descriptor == "sift" and uses_numpy_sift(descriptor_parameters)
            else DESCRIPTORS[descriptor].implementation
        )
        spec += COMPONENT_SEPARATOR + descriptor_label
    method = create_method(
        detector + COMPONENT_SEPARATOR + descriptor,
        {},
        "built_in",
        implementation=COMPONENT_SEPARATOR.join(implementations),
    )
    return ResolvedMethod(method=replace(method, label=spec, spec=spec, parameters=parameters))


def resolve_method(spec: str) -> ResolvedMethod:
    """Resolve a method's label, such as `fast + patch:size=9`."""
    detector, _, descriptor = spec.partition(COMPONENT_SEPARATOR)
    return resolve_pair(detector, descriptor or "none")


def uses_numpy_implementation(method: Method) -> bool:
    """Return whether the detector or descriptor of `method` is the kit's NumPy code rather than OpenCV's."""
    return KIT_IMPLEMENTATION in method.implementation.split(COMPONENT_SEPARATOR)


def get_component_names(method: Method) -> tuple[str, str]:
    detector, _, descriptor = method.name.partition(COMPONENT_SEPARATOR)
    return detector, descriptor


def get_component_specs(method: Method) -> tuple[str, str]:
    detector, _, descriptor = method.spec.partition(COMPONENT_SEPARATOR)
    return detector, descriptor or "none"


def get_component_parameters(method: Method, component: str) -> dict[str, Any]:
    return {
        key.removeprefix(f"{component}."): value
        for key, value in method.parameters.items()
        if key.startswith(f"{component}.")
    }


def probe_availability(resolved_method: ResolvedMethod) -> ResolvedMethod:
    """Mark `resolved_method` as unavailable if it requires OpenCV's contrib modules and they are missing.

    This runs in the probe process. It reads no defaults from OpenCV, because the catalogue defines them.
    """
    import cv2

    if {"censure", "brief"} & set(get_component_names(resolved_method.method)) and not hasattr(cv2, "xfeatures2d"):
        return replace(resolved_method, unavailable_reason="this OpenCV lacks it. Run `kit doctor`.")
    return resolved_method


def resolve_thresholds(overrides: Mapping[str, float]) -> dict[str, Parameter]:
    for name, value in overrides.items():
        if not (0 < value <= 1000 or (name == "random_pairs" and value == 0)):
            raise InputError(f"--{name.replace('_', '-')} must be above 0 and at most 1000, got {value}.")
    return apply_defaults("the features suite", DEFAULT_THRESHOLDS, overrides)
