"""The list of backends. Code above this package gets a `BackendSpec` from here, and never names a backend."""

import pkgutil
from typing import TYPE_CHECKING, Any

from kit.backends.spec import BackendSpec
from kit.base.errors import InputError

if TYPE_CHECKING:
    from kit.bundle.records import Bundle

# The first one that the options select is used.
BACKEND_SPECS = (
    "kit.backends.virtual_pi.spec:VirtualPiSpec",
    "kit.backends.ssh.spec:SshSpec",
    "kit.backends.docker.spec:DockerSpec",
    "kit.backends.local.spec:LocalSpec",
)


def _load_spec_classes() -> list[type[BackendSpec]]:
    return list(map(pkgutil.resolve_name, BACKEND_SPECS))


def select_backend(**options: Any) -> BackendSpec:
    """Return the validated specification of the backend that `options`, the fields of `BackendSpec`, select."""
    specs = (spec_class(**options) for spec_class in _load_spec_classes())
    spec = next(spec for spec in specs if spec.is_selected())
    if spec.on and spec.docker:
        raise InputError(f"--on chooses its own image, so --docker {spec.docker} cannot be used with it. Remove it.")
    spec.validate()
    return spec


def format_backend_arguments(bundle: "Bundle") -> list[str]:
    """Return the command-line arguments that select the backend on which `bundle` was measured."""
    return next(filter(None, (spec_class.format_arguments(bundle) for spec_class in _load_spec_classes())), [])
