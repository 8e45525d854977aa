"""The agent: a short-lived container on the board, which handles one request about the board or its files."""

import shutil
import sys
from pathlib import Path

import psutil

from kit.backends.rpc import decode_message
from kit.backends.rpc_server import run_and_capture_exit, send_message
from kit.backends.ssh.file_cache import FileCache
from kit.backends.ssh.messages import (
    BOARD_DEVICE_DIRECTORY,
    FILES_DIRECTORY,
    RUNS_DIRECTORY,
    BoardInfo,
    CheckResults,
    DeleteJob,
    GetBoardInfo,
    MissingFiles,
    RunChecks,
    SyncFiles,
)
from kit.backends.system_checks import run_system_checks
from kit.system.firmware import find_mailbox_devices
from kit.system.procfs import ROOT


def main() -> None:
    request = decode_message(sys.stdin.buffer.readline(), RunChecks | GetBoardInfo | SyncFiles | DeleteJob)
    if isinstance(request, RunChecks):  # This request runs as the workers' user, who cannot write to the cache.
        send_message(CheckResults(results=list(run_system_checks(ROOT))))
        return
    cache = FileCache(Path(FILES_DIRECTORY))
    if isinstance(request, GetBoardInfo):
        send_message(
            BoardInfo(
                mailbox_devices=find_mailbox_devices(Path(BOARD_DEVICE_DIRECTORY)),
                free_swap_bytes=psutil.swap_memory().free,
                capacity_bytes=cache.compute_capacity_bytes(),
            )
        )
    elif isinstance(request, SyncFiles):
        missing_files = cache.prepare_upload(request.files)
        send_message(MissingFiles(digests=[file.digest for file in missing_files]))
        cache.receive_files(missing_files, sys.stdin.buffer)
        cache.link_files(request.files)
    else:
        shutil.rmtree(Path(RUNS_DIRECTORY, request.job_id), ignore_errors=True)


if __name__ == "__main__":
    send_message(run_and_capture_exit(main))
