"""No private value appears in a packed bundle or a report."""

import gzip
import hashlib
import os
import re
import zipfile
from pathlib import Path

from kit.api import Options, load_bundle, run_trackers
from tests.support.boards import write_file_tree
from tests.support.commands import run_kit
from tests.support.data import make_sequence

REMOTE_TRACKER = """
import os
class Remote:
    def __init__(self, token=os.environ["SERVICE_TOKEN"], server="", cache="/home/someone-real/cache", gain=3):
        self.token = token
        self.server = server
    def init(self, frame, box):
        pass
    def update(self, frame):
        raise OSError(f"{self.server} refused {self.token}; see /home/someone-real/log and {__file__}")
"""


def read_published_text(site_directory):
    parts = [file.read_bytes() for file in site_directory.iterdir() if file.is_file() and file.suffix != ".zip"]
    for archive in map(zipfile.ZipFile, site_directory.glob("*.zip")):
        with archive:
            parts += [
                (gzip.decompress if name.endswith(".gz") else bytes)(archive.read(name)) for name in archive.namelist()
            ]
    return b"".join(parts).decode(errors="replace")


def test_secrets_and_user_names_are_not_published(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "tok-5f3a9c1e77")
    Path("remote.py").write_text(REMOTE_TRACKER)
    spec = f"{Path.cwd()}/remote.py:Remote:server=https://me:hunter2pw@camera.example/feed"
    run_kit("run", make_sequence("clip").resolve(), "-t", spec, "-t", "kcf", "--out", "out", expected_exit_code=1)
    run_kit("report", "out", "--out", "site")
    run_kit("pack", "out", "--out", "site")
    text = read_published_text(Path("site"))
    assert '"gain"' in text
    assert "refused" in text
    assert [secret for secret in ("tok-5f3a9c1e77", "hunter2pw", "someone-real", os.getcwd()) if secret in text] == []


MARKED_TRACKER = """
import os
class Marked:
    def __init__(self, mode="fast", pin=0, gain=0.5, note="", settings="", home=os.environ["SITE"], **others):
        self.texts = [open(path).read() for path in ("qzdirectory/qzfile.json", "password.txt")]
        self.texts += [open("qzmodels/best.pt").read(9), note, home, str(pin), str(others)]
    def init(self, frame, box):
        pass
    def update(self, frame):
        raise OSError(f"refused {self.texts}")
"""
MARKED_PROGRAM = '#!/bin/sh\necho "rejected $* $(cat password.txt)" >&2\nexit 3\n'


def test_a_marker_in_any_user_supplied_value_is_not_published(monkeypatch):
    monkeypatch.setenv("SITE", "qzsite")
    small_files = {"qzdirectory/qzfile.json": '{"name": "qzcontent"}', "password.txt": "qzpassword", "s.ini": "qzini"}
    write_file_tree("qzproject", small_files | {"marked.py": MARKED_TRACKER, "qzmodels/best.pt": "0" * 70_000})
    write_file_tree("qzproject", {"program": MARKED_PROGRAM})
    monkeypatch.chdir("qzproject")
    Path("program").chmod(0o755)
    make_sequence("qzparent/clip", frame_count=3)
    trackers = [
        "marked.py:Marked:note=qzword,pin=4711,code=83719264,settings=s.ini,mode=fast,gain=0.25",
        "swept=marked.py:Marked:note=[qzfirst,qzsecond]",
        "pins=marked.py:Marked:pin=[90417,90418]",
        'trax:command="./program qzargument --level 3 --token=qztoken -pqzattached -k 5823 --host qzhost s.ini"',
    ]
    arguments = [word for tracker in trackers for word in ("-t", tracker)]
    stderr = run_kit("run", Path("qzparent/clip").resolve(), *arguments, "--out", "out", expected_exit_code=1).stderr
    assert "qzcontent" in stderr
    run_kit("report", "out", "--out", "site", "--no-frames")
    run_kit("pack", "out", "--out", "site")
    text = read_published_text(Path("site")) + "".join(path.read_text() for path in Path("site/tables").iterdir())
    text += " ".join(map(str, [*Path("site").rglob("*"), *Path("out").rglob("*")]))
    text = re.sub(r"base64,[\w+/=]+", "", text)  # The figures are searched as files.
    text += "".join(re.sub(r"<[^>]*>", "", path.read_text()) for path in Path("site").rglob("*.svg"))
    assert re.findall(r"qz[a-z]{3,}|(?<![\w.])(?:4711|83719264|9041[78]|5823)(?![\w.])", text) == []
    digests = [hashlib.sha256(content.encode()).hexdigest() for content in small_files.values()]
    digests += [hashlib.sha256(digest.encode()).hexdigest() for digest in digests]
    assert [digest for digest in digests if digest[:12] in text] == []
    for public_text in ("gain=0.25", "mode=fast", "settings=s.ini", "--level 3", "best.pt", "OSError: refused"):
        assert public_text in text
    assert len(load_bundle("out").record.methods) == 6


def test_a_redacted_value_cannot_be_confirmed_without_the_private_key(monkeypatch):
    Path("custom.py").write_text(
        "class Custom:\n    def __init__(self, pin=''): pass\n    def init(self, frame, box): pass\n"
        "    def update(self, frame): pass\n"
    )
    sequence_directory = make_sequence("clip", frame_count=2)

    def record_pin(private_key, output_directory):
        monkeypatch.setenv("KIT_PRIVATE_KEY", private_key)
        (method,) = run_trackers(
            sequence_directory, "custom.py:Custom:pin=ab12", options=Options(out=output_directory)
        ).record.methods
        assert method.label == "Custom:pin=(withheld)"
        return method.parameters["pin"]

    assert record_pin("first", "a") == record_pin("first", "b") != record_pin("second", "c")
