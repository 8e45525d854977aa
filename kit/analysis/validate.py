"""`kit validate`: checks a bundle against the published schemas, and recomputes every score from its trace.

The digests are not checked in this module, because every read of a bundle checks them.
"""

import gzip
import json
import math
from functools import cache
from types import NoneType
from typing import Any

import jsonschema
import msgspec

from kit.base.errors import CheckError
from kit.bundle.reader import INDEX_FILE, OpenBundle, list_stored_runs
from kit.bundle.records import FORMAT_VERSION, Run
from kit.bundle.trace import RESTORE_HINT, Trace
from kit.runner.metrics import Scores
from kit.runner.scoring import rescore_run
from kit.runner.suite_interface import Suite
from kit.schemas.published import get_schema_path


def validate_bundle(bundle: OpenBundle, suite: Suite) -> int:
    """Return the format version in which `bundle` was written, or raise `CheckError` if it is invalid."""
    index = json.loads(bundle.read_file(INDEX_FILE))
    written_version: int = index["format_version"]
    # The published schemas describe the current format, so an index in an earlier format is checked after migration.
    index = index if written_version == FORMAT_VERSION else json.loads(msgspec.json.encode(bundle.record))
    _check_schema("bundle", index, f"{bundle.path / INDEX_FILE}")
    # Accessing `bundle.truth` enforces the size limit before `_check_stored_file` decompresses the file.
    # `bundle.trace` does the same for each trace below.
    if bundle.truth:
        _check_stored_file("truth", bundle, bundle.record.truth_file)
    prefix_run_files = {run.trace_file for run in bundle.record.quick.stretches} if bundle.record.quick else set()
    replaced_files = {run.trace_file for run in bundle.record.replaced_runs}
    for run in list_stored_runs(bundle.record):
        trace = bundle.trace(run)
        _check_stored_file("trace", bundle, run.trace_file)
        scores = rescore_run(suite, bundle, run, trace, is_prefix_run=run.trace_file in prefix_run_files)
        # Scores stored by another scoring version are recomputed whenever a bundle is loaded, so they need not match.
        is_score_used = run.scoring_version == suite.scoring_version and run.trace_file not in replaced_files
        if mismatch := _find_output_mismatch(run, trace) or (is_score_used and _find_score_mismatch(run, scores)):
            raise CheckError(f"{bundle.path / run.trace_file} does not match its record: {mismatch}. {RESTORE_HINT}")
    return written_version


@cache
def _load_schema_validator(schema_name: str) -> jsonschema.Draft202012Validator:
    return jsonschema.Draft202012Validator(json.loads(get_schema_path(schema_name).read_bytes()))


def _check_stored_file(schema_name: str, bundle: OpenBundle, file_name: str) -> None:
    try:
        document = msgspec.json.decode(gzip.decompress(bundle.read_file(file_name)))
    except (OSError, EOFError, msgspec.DecodeError) as error:
        raise CheckError(f"{bundle.path / file_name} is damaged: {error}. {RESTORE_HINT}") from None
    _check_schema(schema_name, document, f"{bundle.path / file_name}")


def _check_schema(schema_name: str, document: Any, source: str) -> None:
    if error := jsonschema.exceptions.best_match(
        _load_schema_validator(schema_name).iter_errors(_reduce_numeric_lists(document))
    ):
        raise CheckError(f"{source} violates its schema at {error.json_path}: {error.message[:200]}. {RESTORE_HINT}")


def _reduce_numeric_lists(value: Any) -> Any:
    """Return `value` with each long list of numbers replaced by the minimum and maximum of each type in it.

    This does not change the validation result. Without it, jsonschema would take minutes to check a million numbers.
    """
    if isinstance(value, dict):
        return {name: _reduce_numeric_lists(item) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    item_types = set(map(type, value))
    if len(value) > 2 and item_types == {list}:
        flattened = [item for row in value for item in row]
        if set(map(type, flattened)) <= {float, NoneType}:
            return [_reduce_numeric_lists(flattened)]
    if len(value) <= 2 or not item_types <= {int, float, NoneType}:
        return list(map(_reduce_numeric_lists, value))
    extremes: list[float | None] = []
    for number_type in item_types - {NoneType}:
        numbers: list[Any] = value if len(item_types) == 1 else [item for item in value if type(item) is number_type]
        extremes += [min(numbers), max(numbers)]
    return [*extremes, None] if NoneType in item_types else extremes


def _find_output_mismatch(run: Run, trace: Trace) -> str | None:
    is_matching = trace.step_count == run.frames and trace.compute_output_digest() == run.trace_digest
    return None if is_matching else "its output differs"


def _find_score_mismatch(run: Run, scores: Scores) -> str | None:
    for name, stored_value in run.measures.items():
        recomputed = scores.measures.get(name)
        if (stored_value is None) != (recomputed is None) or not math.isclose(
            stored_value or 0, recomputed or 0, rel_tol=1e-9, abs_tol=1e-12
        ):
            return f"{name} is {recomputed}, not {stored_value}"
    differing_names = [name for name, stored in (run.histograms or {}).items() if scores.histograms.get(name) != stored]
    return f"its histogram of {differing_names[0]} differs" if differing_names else None
