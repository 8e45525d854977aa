import hashlib
import io
import random
import shutil
import tarfile
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from msgspec.structs import replace

from kit.base.archives import extract_archive
from kit.base.errors import InputError
from kit.data.download import REQUEST_INTERVALS_S, create_http_client, download_file
from kit.data.lock_writer import build_directory_entry
from kit.data.lockfile import Lock, ModelEntry, ModelFile, Source, write_lock
from kit.suites.tracking.data.layout_detection import LAYOUTS
from tests.support.commands import read_csv_rows, run_kit
from tests.support.data import make_sequence


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = Path("served", self.path.lstrip("/"))
        server.request_times.append(time.monotonic())
        if server.retry_after_callbacks:
            self.send_response(429)
            self.send_header("Retry-After", server.retry_after_callbacks.pop()())
            return self.end_headers()
        if not path.is_file():
            return self.send_error(404)
        requested_offset = int(self.headers.get("Range", "bytes=0-")[6:-1])
        start = requested_offset if server.honours_ranges else 0
        server.requested_offsets.append(requested_offset)
        content = path.read_bytes()[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return self.wfile.write(content[: server.get_byte_limit(start)])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(isolated_home, monkeypatch):
    make_sequence("served/clip")
    shutil.make_archive("served/clip", "zip", "served", "clip")
    monkeypatch.setenv("KIT_LOCK", str(Path("extra.lock").resolve()))
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.honours_ranges = True
        server.get_byte_limit = lambda _: None
        server.requested_offsets = []
        server.retry_after_callbacks = []
        server.request_times = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        write_lock(Path("extra.lock"), Lock(format_version=1))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def publish_dataset(server, *sources, pin_frames=True):
    entry = build_directory_entry(Path("served").resolve(), LAYOUTS)
    mirrors = [
        Source(kind="archive" if name.endswith(".zip") else "folder", urls=[f"{server.url}/{name}"]) for name in sources
    ]
    entry = replace(entry, sources={"clip": mirrors}, frames=entry.frames if pin_frames else {})
    write_lock(Path("extra.lock"), Lock(format_version=1, datasets={"mine": entry}))


def test_download_resumes_after_repeated_disconnections(server):
    publish_dataset(server, "clip.zip")
    server.get_byte_limit = lambda _: 2000
    run_kit("data", "fetch", "mine")
    assert server.requested_offsets == list(range(0, Path("served/clip.zip").stat().st_size, 2000))
    assert "match the lock" in run_kit("data", "verify", "mine").stdout


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_partial_download_is_not_used_and_next_fetch_completes_it(server, honours_ranges):
    publish_dataset(server, "clip.zip")
    server.honours_ranges = honours_ranges
    server.get_byte_limit = lambda start: 3000 - start
    assert "Repeat the command to resume" in run_kit("data", "fetch", "mine", expected_exit_code=1).stderr
    assert "has not been fetched yet" in run_kit("run", "mine", "-t", "kcf", expected_exit_code=2).stderr
    server.get_byte_limit = lambda _: None
    server.requested_offsets = []
    run_kit("data", "fetch", "mine")
    assert server.requested_offsets == [3000]
    run_kit("data", "verify", "mine")


def test_missing_mismatched_and_corrupt_mirrors_are_skipped(server):
    make_sequence("other/clip", seed=1)
    shutil.make_archive("served/wrong", "zip", "other", "clip")
    Path("served/garbled.zip").write_text("<html>Moved</html>")
    publish_dataset(server, "absent.zip", "wrong.zip", "garbled.zip", "clip")
    run_kit("data", "fetch", "mine")
    assert "match the lock" in run_kit("data", "verify", "mine").stdout


def test_unpinned_frames_are_pinned_at_first_fetch_and_then_verified(server, isolated_home):
    publish_dataset(server, "clip.zip", pin_frames=False)
    run_kit("data", "fetch", "mine")
    assert "pinned at first fetch" in " ".join(run_kit("run", "mine", "-t", "kcf", "--out", "out").stdout.split())
    assert read_csv_rows("out")[0]["status"] == "ok"
    make_sequence("other/clip", seed=1)
    shutil.make_archive("served/clip", "zip", "other", "clip")
    shutil.rmtree(isolated_home / "data")
    assert "changed frame clip/img/0001.jpg" in run_kit("data", "fetch", "mine", expected_exit_code=1).stderr


def test_model_is_extracted_from_split_zip_and_verified(server, isolated_home):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.writestr("weights.bin", b"w" * 999)
    Path("served/z.001").write_bytes(archive.getvalue()[:500])
    Path("served/z.002").write_bytes(archive.getvalue()[500:])
    split_source = Source(
        kind="archive", urls=[f"{server.url}/z.001", f"{server.url}/z.002"], size_bytes=len(archive.getvalue())
    )
    model_file = ModelFile(
        sha256=hashlib.sha256(b"w" * 999).hexdigest(),
        sources=[Source(kind="file", urls=[f"{server.url}/z.001"], sha256="0" * 64), split_source],
    )
    write_lock(
        Path("extra.lock"),
        Lock(
            format_version=1, models={"net": ModelEntry(description="", credit="", files={"weights.bin": model_file})}
        ),
    )
    run_kit("data", "fetch", "net")
    (isolated_home / "data/net/weights.bin").write_bytes(b"v" * 999)
    assert "changed weights.bin" in run_kit("data", "verify", "net", expected_exit_code=1).stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("../escape", b"x", "outside"), ("/tmp/escape", b"x", "outside"), ("bomb", bytes(2**23), "expands")],
    ids=["parent", "absolute", "bomb"],
)
def test_unsafe_zips_are_refused(name, content, cause):
    with zipfile.ZipFile("bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    with pytest.raises(InputError, match=cause):
        extract_archive(Path("bad.zip"), Path("inner/out"))
    assert not Path("inner").exists()


def test_symbolic_link_in_tar_is_rejected():
    with tarfile.open("bad.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("link")
        link.type = tarfile.SYMTYPE
        link.linkname = ".."
        archive.addfile(link)
    with pytest.raises(InputError, match="link or a device"):
        extract_archive(Path("bad.tar.gz"), Path("out"))


@pytest.mark.parametrize(
    "get_retry_after", [lambda: 3, lambda: formatdate(time.time() + 4, usegmt=True)], ids=["seconds", "date"]
)
def test_retry_after_header_delays_next_request(server, get_retry_after):
    publish_dataset(server, "clip.zip")
    server.retry_after_callbacks = [get_retry_after]
    assert "asks for a pause" in run_kit("data", "fetch", "mine").stderr
    rejection_time, retry_time = server.request_times
    assert retry_time - rejection_time >= 2.9


def test_retry_after_of_one_day_stops_requests_to_host(server):
    publish_dataset(server, "clip.zip", "clip")
    server.retry_after_callbacks = [lambda: 86_400]
    assert "no more requests for 2" in run_kit("data", "fetch", "mine", expected_exit_code=1).stderr
    assert len(server.request_times) == 1


def test_requests_to_rate_limited_host_are_spaced(server, monkeypatch):
    monkeypatch.setitem(REQUEST_INTERVALS_S, "127.0.0.1", 0.5)
    start_time = time.monotonic()
    with create_http_client(print) as client:
        for name in "abc":
            download_file(client, f"{server.url}/clip.zip", Path(name), lambda *_: None)
    assert server.request_times[-1] - start_time >= 1


def test_archive_member_as_large_as_goturn_weights_is_extracted():
    block = random.Random(0).randbytes(2**16) + bytes(2**20 - 2**16)
    with (
        zipfile.ZipFile("large.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("w", "w") as file,
    ):
        for _ in range(371):
            file.write(block)
    extract_archive(Path("large.zip"), Path("out"))
    assert Path("out/w").stat().st_size > 388e6
    Path("out/w").unlink()
