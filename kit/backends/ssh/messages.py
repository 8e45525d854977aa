"""The messages, volumes and paths that the host and a board share, in addition to those of `rpc.py`."""

from kit.backends.rpc import HOST_DIRECTORY
from kit.backends.system_checks import CheckResult
from kit.base.serialization import Record
from kit.bundle.records import RunKey
from kit.runner.job import Job
from kit.system.firmware import MailboxDevices

# The uploaded files, under their host paths. Runs have read-only access.
FILES_VOLUME = "tracker-kit-files"
FILES_DIRECTORY = HOST_DIRECTORY
# The results of finished runs.
RUNS_VOLUME = "tracker-kit-runs"
RUNS_DIRECTORY = "/home/kit"
BOARD_DEVICE_DIRECTORY = "/board-devices"  # the mount point of the board's /dev in the container that runs `agent.py`


def get_job_request_path(job_id: str) -> str:
    return f"/.orders/{job_id}.json"


class JobRequest(Record, frozen=True, kw_only=True):
    """The first line of a request file. The sequences follow, one per line, so that parsing needs less memory."""

    job: Job
    keys: list[RunKey]


class GetBoardInfo(Record, frozen=True, tag=True):
    """A request for `BoardInfo`."""


class BoardInfo(Record, frozen=True, kw_only=True, tag=True):
    mailbox_devices: MailboxDevices
    free_swap_bytes: int
    capacity_bytes: int  # the disk space for uploaded files, including the space that earlier uploads use


class RunChecks(Record, frozen=True, tag=True):
    """A request to execute the system checks on the board. The response is `CheckResults`."""


class CheckResults(Record, frozen=True, kw_only=True, tag=True):
    results: list[CheckResult]


class ManifestEntry(Record, frozen=True, array_like=True):
    path: str
    digest: str
    size_bytes: int


class SyncFiles(Record, frozen=True, kw_only=True, tag=True):
    """A request to make exactly `files` available under `FILES_DIRECTORY`."""

    files: list[ManifestEntry]


class MissingFiles(Record, frozen=True, kw_only=True, tag=True):
    """The response to `SyncFiles`. The host must then send the contents for `digests`, in this order."""

    digests: list[str]


class DeleteJob(Record, frozen=True, kw_only=True, tag=True):
    """A request to delete a job's results from the board, once the host has stored them."""

    job_id: str
