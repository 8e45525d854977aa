import gzip
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import jsonschema
import pytest

from kit import schemas
from kit.api import load_bundle
from kit.schemas.published import SCHEMA_TYPES, generate_schema, get_schema_path
from tests.support.commands import REPOSITORY_ROOT, read_csv_rows, run_kit
from tests.support.data import write_index_with_digest


@pytest.fixture
def bundle(demo_bundle):
    return shutil.copytree(demo_bundle, Path("bundle"))


def edit_index(bundle, change, update_digest=False):
    document = json.loads((bundle / "bundle.json").read_text())
    change(document)
    if update_digest:
        write_index_with_digest(bundle, document)
    else:
        (bundle / "bundle.json").write_text(json.dumps(document))


@pytest.mark.parametrize("name", SCHEMA_TYPES)
def test_published_schemas_match_record_types(name):
    assert get_schema_path(name).read_bytes() == generate_schema(name), "run `make schemas`"


def test_jsonschema_and_kit_accept_and_reject_same_documents(bundle):
    def validate_document(name, content):
        document = json.loads(content, parse_constant=pytest.fail)
        jsonschema.validate(document, json.loads(get_schema_path(name).read_text()))

    validate_document("bundle", (bundle / "bundle.json").read_bytes())
    validate_document("lock", (REPOSITORY_ROOT / "datasets.lock").read_bytes())
    validate_document("truth", gzip.decompress((bundle / "truth.json.gz").read_bytes()))
    for trace in (bundle / "traces").iterdir():
        validate_document("trace", gzip.decompress(trace.read_bytes()))

    edit_index(bundle, lambda document: document["runs"][0].update(status="great"), update_digest=True)
    with pytest.raises(jsonschema.ValidationError):
        validate_document("bundle", (bundle / "bundle.json").read_bytes())
    assert "$.runs[0].status" in run_kit("validate", bundle, expected_exit_code=1).stderr


def get_first_trace_path(bundle):
    return min((bundle / "traces").iterdir())


def set_forged_fps(document):
    document["runs"][0]["measures"]["fps"] = 9999.0


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda path: edit_index(path, set_forged_fps), "bundle.json was changed"),
        (lambda path: edit_index(path, lambda document: document["runs"].pop()), "bundle.json was changed"),
        (
            lambda path: edit_index(path, lambda document: document["runs"][0]["measures"].update(fps=float("nan"))),
            "damaged",
        ),
        (lambda path: get_first_trace_path(path).write_bytes(gzip.compress(b"{}")), ".json.gz was changed"),
        (lambda path: get_first_trace_path(path).unlink(), ".json.gz is missing"),
        (lambda path: (path / "truth.json.gz").write_bytes(b""), "truth.json.gz was changed"),
        (lambda path: os.truncate(path / "bundle.json", 500), "bundle.json is damaged"),
    ],
)
def test_tampering_is_detected_by_validate_and_show(bundle, tamper, message):
    tamper(bundle)
    assert message in run_kit("validate", bundle, expected_exit_code=1).stderr
    assert message in run_kit("show", bundle, expected_exit_code=1).stderr


def test_forged_score_with_valid_digest_is_detected_by_rescoring(bundle):
    edit_index(bundle, set_forged_fps, update_digest=True)
    assert "not 9999.0" in run_kit("validate", bundle, expected_exit_code=1).stderr


def test_a_newer_format_asks_for_an_upgrade(bundle):
    edit_index(bundle, lambda document: document.update(format_version=99, novelty=1))
    assert "Upgrade the kit" in run_kit("show", bundle, expected_exit_code=2).stderr


def test_an_archive_is_reproducible_checkable_and_read_directly(bundle):
    shutil.copytree(bundle, "copy", copy_function=shutil.copyfile)
    run_kit("pack", bundle, "copy", "--out", "packed")
    assert Path("packed/bundle.zip").read_bytes() == Path("packed/copy.zip").read_bytes()
    assert read_csv_rows("packed/copy.zip") == read_csv_rows(bundle)
    run_kit("validate", "packed/copy.zip")
    run_kit("diff", "packed/copy.zip", bundle, "--exact")
    shutil.unpack_archive("packed/copy.zip", "unpacked")
    for directory in ("packed", "unpacked/bundle"):
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=directory, check=True)
    assert load_bundle("unpacked/bundle").record == load_bundle(bundle).record


def test_pack_never_replaces_another_file(bundle):
    Path("bundle.zip").write_text("precious")
    run_kit("pack", bundle, expected_exit_code=2)
    assert Path("bundle.zip").read_text() == "precious"


def test_archive_member_with_path_traversal_is_rejected(bundle):
    run_kit("pack", bundle)
    with zipfile.ZipFile("bundle.zip", "a") as archive:
        archive.writestr("bundle/../../evil", "x")
    assert "points outside the archive" in run_kit("show", "bundle.zip", expected_exit_code=2).stderr


def test_validate_uses_published_schema_file(bundle, monkeypatch):
    shutil.copytree(Path(schemas.__file__).parents[1], "checkout/kit")
    schema_path = Path("checkout/kit/schemas/bundle.schema.json")
    schema_path.write_text(schema_path.read_text().replace('"out_of_memory"', '"other"').replace('"ok"', '"fine"'))
    monkeypatch.setenv("PYTHONPATH", str(Path("checkout").resolve()))
    assert "schema" in run_kit("validate", bundle, expected_exit_code=1).stderr
