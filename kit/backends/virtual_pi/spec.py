"""`--on virtual-pi`: an emulated Cortex-A53 that counts instructions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from kit.backends.spec import BackendSpec, MessageHandler, format_image_arguments
from kit.base.errors import InputError

if TYPE_CHECKING:
    from kit.backends.interface import Backend
    from kit.backends.system_checks import CheckResult
    from kit.bundle.records import Bundle

VIRTUAL_PI = "virtual-pi"


class VirtualPiSpec(BackendSpec):
    def is_selected(self) -> bool:
        return VIRTUAL_PI in self.on

    def validate(self) -> None:
        if len(self.on) > 1:
            raise InputError(
                f"--on {VIRTUAL_PI} counts instructions, which cannot share a bundle with measured times. "
                f"Run a separate command for each of {', '.join(self.on)}."
            )
        if self.max_thread_count > 1:
            raise InputError(
                f"--threads must be 1 on the virtual Pi, which has one core, got {self.max_thread_count}. Remove it."
            )

    @contextmanager
    def open_backend(self, owner: str, log_message: MessageHandler) -> Iterator["Backend"]:
        from kit.backends.docker import engine, requirements_layer
        from kit.backends.virtual_pi.backend import VirtualPiBackend

        with engine.connect() as local_engine:
            yield VirtualPiBackend(
                local_engine, requirements_layer.prepare_image(local_engine, "arm64", self, log_message)
            )

    def run_checks(self, log_message: MessageHandler) -> Iterator["CheckResult"]:
        """Check Docker, the host's programs, disk space, and the binfmt handler that building the boot files needs.

        CPU frequency, temperature and load are not checked, because they do not affect instruction counts.
        """
        from kit.backends.docker.checks import check_binfmt, check_engine
        from kit.backends.system_checks import check_disk_space
        from kit.backends.virtual_pi import boot_files, host_tools
        from kit.data.data_directory import get_data_directory

        yield check_engine(is_required=True)
        yield check_binfmt("arm64")
        yield host_tools.check_host_tools(is_required=True)
        yield check_disk_space("disk for the virtual Pi", boot_files.get_cache_directory())
        yield check_disk_space("disk for data", get_data_directory())

    @staticmethod
    def format_arguments(bundle: "Bundle") -> list[str] | None:
        is_virtual = bundle.machine and bundle.machine.virtual_pi
        return ["--on", VIRTUAL_PI, *format_image_arguments(bundle)] if is_virtual else None
