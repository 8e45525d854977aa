"""`--docker ARCHITECTURE`: a container on this machine's engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kit.backends.spec import BackendSpec, MessageHandler, format_image_arguments
from kit.base.errors import InputError

if TYPE_CHECKING:
    from kit.backends.interface import Backend
    from kit.backends.system_checks import CheckResult
    from kit.bundle.records import Bundle


class DockerSpec(BackendSpec):
    def is_selected(self) -> bool:
        return self.docker is not None

    def validate(self) -> None:
        if self.docker not in ("amd64", "arm64"):
            raise InputError(f"--docker must be amd64 or arm64, got {self.docker!r}.")

    @contextmanager
    def open_backend(self, owner: str, log_message: MessageHandler) -> Iterator["Backend"]:
        from kit.backends.docker import backend, engine, requirements_layer

        with engine.connect(requires_local=True) as local_engine:
            variant = requirements_layer.prepare_image(local_engine, str(self.docker), self, log_message)
            yield backend.DockerBackend(local_engine, str(self.docker), variant, owner)

    def run_checks(self, log_message: MessageHandler) -> Iterator["CheckResult"]:
        from kit.backends.docker.checks import check_docker_host

        yield from check_docker_host(self.docker)

    @staticmethod
    def format_arguments(bundle: "Bundle") -> list[str] | None:
        if not (bundle.image and bundle.machine):
            return None
        return ["--docker", bundle.machine.architecture, *format_image_arguments(bundle)]
