"""`--on USER@HOST`: one or more real boards, through SSH."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from kit.backends.spec import BackendSpec, MessageHandler, format_image_arguments
from kit.base.errors import InputError

if TYPE_CHECKING:
    from kit.backends.interface import Backend
    from kit.backends.system_checks import CheckResult
    from kit.bundle.records import Bundle

_DESTINATION = re.compile(r"\w[\w.@:/%\[\]-]*")


class SshSpec(BackendSpec):
    def is_selected(self) -> bool:
        return bool(self.on)

    def validate(self) -> None:
        for destination in self.on:
            if not _DESTINATION.fullmatch(destination):
                raise InputError(f"--on takes USER@HOST or the name of a virtual board, got {destination!r}.")
            if self.on.count(destination) > 1:
                raise InputError(f"--on names {destination} twice. Name each board once.")

    @contextmanager
    def open_backend(self, owner: str, log_message: MessageHandler) -> Iterator["Backend"]:
        from kit.backends.docker import engine, requirements_layer
        from kit.backends.ssh import backend, remote_engine

        variant = requirements_layer.compute_variant_name(self.flavour, self.requirements)
        with engine.connect() as local_engine, ExitStack() as tunnels:
            remotes = [
                tunnels.enter_context(remote_engine.connect_remote_engine(name, flavour=variant, owner=owner))
                for name in self.on
            ]
            for architecture in {remote.engine.architecture for remote in remotes}:
                requirements_layer.prepare_image(local_engine, architecture, self, log_message)
            yield backend.SshBackend(remotes, local_engine, variant)

    def run_checks(self, log_message: MessageHandler) -> Iterator["CheckResult"]:
        from kit.backends.ssh.checks import check_board

        for destination in self.on:
            yield from check_board(destination, log_message)

    def group_by_model(self) -> dict[str, tuple[str, ...]]:
        from kit.backends.ssh.checks import detect_board_model

        models = {destination: detect_board_model(destination) for destination in self.on}
        return {model: tuple(name for name in self.on if models[name] == model) for model in models.values()}

    @staticmethod
    def format_arguments(bundle: "Bundle") -> list[str] | None:
        """Return `--on` arguments only for a `--quick` bundle. `--docker` on the board reproduces any other."""
        return ["--on", "USER@HOST", *format_image_arguments(bundle)] if bundle.quick else None
