"""The default backend: this machine, without a container."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kit.backends.spec import BackendSpec, MessageHandler
from kit.base.errors import InputError

if TYPE_CHECKING:
    from kit.backends.interface import Backend
    from kit.backends.system_checks import CheckResult


class LocalSpec(BackendSpec):
    uses_host_opencv = True

    def is_selected(self) -> bool:
        return True

    def validate(self) -> None:
        if self.flavour != "stock":
            raise InputError(f"--flavour {self.flavour} chooses an image. Add --docker amd64 or --docker arm64.")
        if self.requirements is not None:
            raise InputError(
                f"--requirements {self.requirements} adds packages to an image. "
                "Add --docker or --on, or install them here with pip."
            )

    @contextmanager
    def open_backend(self, owner: str, log_message: MessageHandler) -> Iterator["Backend"]:
        from kit.backends.local.backend import LocalBackend

        yield LocalBackend()

    def run_checks(self, log_message: MessageHandler) -> Iterator["CheckResult"]:
        """Check this machine, and warn about missing programs that only other backends need."""
        from kit.backends.docker.checks import check_docker_host
        from kit.backends.virtual_pi.host_tools import check_host_tools

        yield from check_docker_host(architecture=None)
        yield check_host_tools(is_required=False)
