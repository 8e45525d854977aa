"""Parse and format method specs, such as `kcf:sigma=0.1`, for both suites."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import product

from msgspec.structs import replace

from kit.base.errors import InputError, build_unknown_name_error
from kit.base.serialization import Parameter
from kit.bundle.records import Method, Origin
from kit.runner.suite_interface import ResolvedMethod

MAX_SWEEP_SIZE = 1000
_QUOTED_VALUE = r"\"[^\"]*\"|'[^']*'"
_BARE_VALUE = r"[^,\"'\[ ][^,]*"
_ASSIGNMENT = re.compile(rf" *([^=, ][^=,]*?) *= *({_QUOTED_VALUE}|\[(?:{_QUOTED_VALUE}|[^]\"'])*\]|{_BARE_VALUE}) *,")


def _parse_bare_value(text: str) -> Parameter:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        number = float(text)
    except ValueError:
        return text
    if not math.isfinite(number):
        raise InputError(f"'{text}' is not a usable parameter. Give a finite number.")
    return int(text) if text.lstrip("+-").isdigit() else number


def _parse_parameter(text: str) -> Parameter:
    return text[1:-1] if re.fullmatch(_QUOTED_VALUE, text) else _parse_bare_value(text)


def _format_parameter(value: Parameter) -> str:
    """Return `value` as text that `_parse_parameter` converts back to the same value."""
    if isinstance(value, str) and (
        not re.fullmatch(_BARE_VALUE, value) or value != value.strip() or _is_non_string_literal(value)
    ):
        return f"'{value}'" if '"' in value else f'"{value}"'
    return str(value)


def _is_non_string_literal(text: str) -> bool:
    try:
        return not isinstance(_parse_bare_value(text), str)
    except InputError:
        return True


def split_short_name(spec: str) -> tuple[str | None, str]:
    """Split a spec such as `quick=kcf:sigma=0.1` into the user's short name (or None) and the remaining spec."""
    match = re.fullmatch(r"(\w[\w .+-]{0,60})=(.+)", spec, re.S)
    return (match[1].strip(), match[2].strip()) if match else (None, spec)


def _parse_sweep_spec(spec: str) -> tuple[str, dict[str, list[Parameter]]]:
    head, equals, tail = spec.partition("=")
    if not equals:
        return spec, {}
    name, _, first_key = head.rpartition(":")
    unparsed = f"{first_key}={tail},"
    values_by_key = {}
    while name and (match := _ASSIGNMENT.match(unparsed)):
        texts = re.findall(f"{_QUOTED_VALUE}|[^, ][^,]*", match[2][1:-1]) if match[2][0] == "[" else [match[2]]
        values_by_key[match[1]] = [_parse_parameter(text.strip()) for text in texts]
        unparsed = unparsed[match.end() :]
    if unparsed or not all(values_by_key.values()):
        raise InputError(
            f"'{spec}' is not a method. Write it as name:parameter=value,other=value, with quotes around any value "
            "that has a comma."
        )
    return name, values_by_key


def parse_spec(spec: str) -> tuple[str, dict[str, Parameter]]:
    """Return the name and parameters of a spec such as `kcf:sigma=0.1`. The name may be `file.py:Class`."""
    name, values_by_key = _parse_sweep_spec(spec)
    if any(len(key_values) > 1 for key_values in values_by_key.values()):
        raise InputError(f"'{spec}' has a list of values, but only one method can be used here. Give one value.")
    return name, {key: key_values[0] for key, key_values in values_by_key.items()}


def expand_sweep(spec: str) -> list[str]:
    """Return one spec for each combination of the listed values in a spec such as `kcf:sigma=[0.1,0.2]`."""
    short_name, base_spec = split_short_name(spec)
    name, values_by_key = _parse_sweep_spec(base_spec)
    if (method_count := math.prod(map(len, values_by_key.values()))) == 1:
        return [spec]
    if method_count > MAX_SWEEP_SIZE:
        raise InputError(
            f"'{spec}' makes {method_count:,} methods, over the limit of {MAX_SWEEP_SIZE}. Give fewer values."
        )
    specs = []
    for combination in product(*values_by_key.values()):
        parameters = dict(zip(values_by_key, combination, strict=True))
        name_suffix = " ".join(
            format_sweep_value(parameters[key]) for key in values_by_key if len(values_by_key[key]) > 1
        )
        specs.append((f"{short_name} {name_suffix}=" if short_name else "") + format_spec(name, parameters))
    return specs


def format_sweep_value(value: Parameter) -> str:
    """Return `value` as a sweep appends it to a short name."""
    return re.sub(r"[^\w.+-]", "", str(value))[-12:]


def resolve_with_short_name(resolve: Callable[[str], ResolvedMethod], spec: str) -> ResolvedMethod:
    short_name, base_spec = split_short_name(spec)
    resolved_method = resolve(base_spec)
    if short_name is None:
        return resolved_method
    return replace(
        resolved_method,
        method=replace(resolved_method.method, label=short_name, spec=f"{short_name}={resolved_method.method.spec}"),
    )


def format_spec(name: str, parameters: Mapping[str, Parameter]) -> str:
    assignments = ",".join(f"{key}={_format_parameter(value)}" for key, value in sorted(parameters.items()))
    return f"{name}:{assignments}" if assignments else name


def create_method(name: str, parameters: Mapping[str, Parameter], origin: Origin, implementation: str) -> Method:
    spec = format_spec(name, parameters)
    return Method(
        label=spec,
        spec=spec,
        name=name,
        parameters=dict(parameters),
        origin=origin,
        implementation=implementation,
        scale=1.0,
        threads=1,
        files={},
    )


def apply_defaults(
    name: str, defaults: Mapping[str, Parameter], overrides: Mapping[str, Parameter], checks_types: bool = True
) -> dict[str, Parameter]:
    """Return `defaults` updated with `overrides`, rejecting values that a library would silently ignore or round.

    `checks_types` is False for a user's code, which may accept any type.
    """
    merged = dict(defaults)
    for key, value in overrides.items():
        if key not in defaults:
            raise build_unknown_name_error(f"parameter of {name}", key, defaults)
        default_type = type(defaults[key])
        if (default_type is float and type(value) is int) or (default_type is bool and value in (0, 1)):
            merged[key] = default_type(value)
        elif default_type is type(value) or defaults[key] is None or not checks_types:
            merged[key] = value
        else:
            raise InputError(
                f"{name}: {key}={value} is of the wrong type. Give a value like its default, {defaults[key]}."
            )
    return merged


def expand_scales_and_threads(
    resolved_methods: Iterable[ResolvedMethod], scales: Iterable[float], threads: Iterable[int]
) -> list[ResolvedMethod]:
    """Return a separate method for each scale and thread count, so tables and rankings need no special case."""
    variants = []
    for resolved_method, scale, thread_count in product(
        resolved_methods, dict.fromkeys(scales), dict.fromkeys(threads)
    ):
        label = resolved_method.method.label + (f" at {scale:g}x" if scale != 1 else "")
        label += f" on {thread_count} threads" if thread_count != 1 else ""
        method = replace(resolved_method.method, label=label, scale=float(scale), threads=thread_count)
        if (variant := replace(resolved_method, method=method)) not in variants:
            variants.append(variant)
    return variants
