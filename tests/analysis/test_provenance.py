from dataclasses import replace
from pathlib import Path

import pytest
from msgspec import structs

from kit.analysis.provenance import EMULATED, MEASURED, SIMULATED, get_provenance
from kit.bundle.reader import read_record
from kit.runner.metrics import FPS, PEAK_MEMORY

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "results" / "reference"


@pytest.mark.parametrize(
    ("name", "expected"), [("demo-amd64", MEASURED), ("demo-arm64", EMULATED), ("demo-virtual-pi", SIMULATED)]
)
def test_the_machine_determines_the_source(name, expected):
    bundle = read_record(REFERENCE_DIRECTORY / name)
    assert get_provenance(bundle, runs=bundle.runs) == expected


def test_an_imported_method_is_rankable_only_in_a_bundle_without_a_machine():
    bundle = read_record(REFERENCE_DIRECTORY / "demo-amd64")
    method = structs.replace(bundle.methods[0], origin="imported")
    mixed = get_provenance(bundle, method)
    assert (mixed.source, mixed.is_rankable) == ("imported", False)
    assert (mixed.applies_to(FPS), mixed.applies_to(PEAK_MEMORY)) == (False, True)
    imported = get_provenance(structs.replace(bundle, machine=None), method)
    assert (imported.is_rankable, imported.has_comparable_speeds) == (True, False)


@pytest.mark.parametrize(
    ("provenance", "style", "bound", "expected"),
    [
        (MEASURED, "adverb", "at most", ""),
        (SIMULATED, "mark", None, ""),
        (replace(MEASURED, estimated_run_count=1), "adverb", "at most", "about "),
        (replace(SIMULATED, estimated_run_count=1), "adverb", "at most", "at most "),
        (replace(SIMULATED, estimated_run_count=1), "mark", None, "~"),
    ],
)
def test_a_bound_takes_precedence_over_an_estimate_in_a_qualifier(provenance, style, bound, expected):
    assert provenance.format_qualifier(style, bound) == expected
