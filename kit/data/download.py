"""Downloads files over HTTP, with per-host rate limits, retries and resumption of interrupted transfers."""

import shutil
import time
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx
import tenacity

import kit
from kit.base.errors import CheckError
from kit.base.files import compute_digest, compute_file_digest
from kit.base.limits import MAX_DOWNLOAD_BYTES
from kit.base.units import format_duration
from kit.data.lockfile import Source

# The minimum interval between requests. The Wayback Machine refuses connections after about 15 rapid ones, and
# GitHub blocks an anonymous client for half an hour.
REQUEST_INTERVALS_S = {"web.archive.org": 5.0, "raw.githubusercontent.com": 0.75}
DEFAULT_RETRY_AFTER_S = 60.0  # for HTTP 429 without a valid Retry-After header
MAX_WAIT_S = 3700.0
# An attempt that extends the partial file resets the count, so a download over an unreliable connection completes.
MAX_ATTEMPTS_WITHOUT_PROGRESS = 4
RETRYABLE_STATUS_CODES = (408, 416, 429, 500, 502, 503, 504)
# The arguments are a label, the number of bytes or files completed, and their total if it is known.
ProgressCallback = Callable[[str, int, int | None], None]


def parse_retry_after_s(response: httpx.Response) -> float:
    """Return the delay that the `Retry-After` header requests, either as a number of seconds or as a date."""
    header = response.headers.get("Retry-After", "").strip()
    if header.isdecimal():
        return float(header[:9])
    try:
        return (parsedate_to_datetime(header).replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()
    except ValueError:
        return DEFAULT_RETRY_AFTER_S if response.status_code == httpx.codes.TOO_MANY_REQUESTS else 0.0


class HostRateLimiter:
    """Delays requests to each host. As httpx event hooks, its methods also apply to redirects."""

    def __init__(self, log_message: Callable[[str], None]) -> None:
        self._log_message = log_message
        self._next_request_time_s: dict[str, float] = {}

    def on_request(self, request: httpx.Request) -> None:
        host = request.url.host
        wait_s = self._next_request_time_s.get(host, 0) - time.monotonic()
        if wait_s > MAX_WAIT_S:
            raise CheckError(f"{host} asks for no more requests for {format_duration(wait_s)}")
        time.sleep(max(wait_s, 0))
        self._next_request_time_s[host] = time.monotonic() + REQUEST_INTERVALS_S.get(host, 0)

    def on_response(self, response: httpx.Response) -> None:
        if response.is_error and (wait_s := parse_retry_after_s(response)) > 0:
            host = response.request.url.host
            self._next_request_time_s[host] = max(self._next_request_time_s.get(host, 0), time.monotonic() + wait_s)
            self._log_message(f"{host} asks for a pause of {format_duration(wait_s)}.")


def create_http_client(log_message: Callable[[str], None]) -> httpx.Client:
    rate_limiter = HostRateLimiter(log_message)
    return httpx.Client(
        follow_redirects=True,
        timeout=60,
        # Range offsets count transferred bytes, so compression must be disabled.
        headers={"Accept-Encoding": "identity", "User-Agent": f"tracker-kit/{kit.__version__}"},
        event_hooks={"request": [rate_limiter.on_request], "response": [rate_limiter.on_response]},
    )


def _is_retryable(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in RETRYABLE_STATUS_CODES
    return isinstance(error, httpx.TransportError)


def download_file(
    client: httpx.Client, url: str, destination: Path, progress: Callable[[int, int | None], None]
) -> None:
    """Download `url` unless `destination` exists. `destination` is created only when the download is complete."""
    if destination.exists():
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial_path = destination.with_name(f".{destination.name}.part")
    partial_path.touch()

    @tenacity.retry(
        retry=tenacity.retry_if_exception(_is_retryable),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS_WITHOUT_PROGRESS),
        wait=tenacity.wait_exponential(),  # 1, 2 and 4 seconds, or longer if the server asks
        reraise=True,
    )
    def try_download(start_bytes: int) -> bool:
        """Return True if the file is complete, or False if the transfer failed after exceeding `start_bytes`."""
        try:
            _resume_download(client, url, partial_path, progress)
        except httpx.TransportError:
            if partial_path.stat().st_size > start_bytes:
                return False
            raise
        return True

    try:
        while not try_download(partial_path.stat().st_size):
            pass
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = f"HTTP {error.response.status_code}" if isinstance(error, httpx.HTTPStatusError) else error
        raise CheckError(f"{url}: {cause}") from None
    partial_path.replace(destination)


def _resume_download(
    client: httpx.Client, url: str, partial_path: Path, progress: Callable[[int, int | None], None]
) -> None:
    received_bytes = partial_path.stat().st_size
    with client.stream("GET", url, headers={"Range": f"bytes={received_bytes}-"} if received_bytes else {}) as response:
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial_path.write_bytes(b"")
        response.raise_for_status()
        is_resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
        received_bytes = received_bytes if is_resumed else 0
        content_length = response.headers.get("Content-Length", "")
        total_bytes = received_bytes + int(content_length) if content_length.isdigit() else None
        with partial_path.open("ab" if is_resumed else "wb") as file:
            for chunk in response.iter_bytes():
                received_bytes += file.write(chunk)
                if received_bytes > MAX_DOWNLOAD_BYTES:
                    raise CheckError(f"{url}: the download is over the limit of {MAX_DOWNLOAD_BYTES >> 30} GiB")
                progress(received_bytes, total_bytes)


def download_source(
    client: httpx.Client, source: Source, directory: Path, label: str, progress: ProgressCallback
) -> Path:
    """Download and concatenate the parts of `source`, verify any pinned size and checksum, and return the path."""
    part_paths = [directory / compute_digest(url.encode())[:16] for url in source.urls]
    for url, part_path in zip(source.urls, part_paths, strict=True):
        download_file(
            client, url, part_path, lambda received_bytes, total_bytes: progress(label, received_bytes, total_bytes)
        )
    path = part_paths[0] if len(part_paths) == 1 else directory / "joined"
    if len(part_paths) > 1:
        with path.open("wb") as joined_file:
            for part_path in part_paths:
                with part_path.open("rb") as file:
                    shutil.copyfileobj(file, joined_file)
    if source.size_bytes not in (None, path.stat().st_size) or source.sha256 not in (None, compute_file_digest(path)):
        for part_path in part_paths:
            part_path.unlink()
        raise CheckError(f"{source.urls[0]}: the size or checksum of the download differs from the lock file's")
    return path
