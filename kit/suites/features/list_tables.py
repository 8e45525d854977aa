"""Builds the tables of detectors, descriptors and studies for `kit list`."""

from collections.abc import Mapping

from kit.analysis.table import Table, format_method_description
from kit.suites.features.methods.catalogue import DESCRIPTORS, DETECTORS, ComponentSpec
from kit.suites.features.studies import STUDIES


def _build_component_table(title: str, components: Mapping[str, ComponentSpec]) -> Table:
    cells = [
        [name, component.implementation, format_method_description(component.summary, component.defaults)]
        for name, component in components.items()
    ]
    return Table(
        title=title, headings=["Name", "Code", "What it is, and its parameters"], cells=cells, text_column_count=3
    )


def build_feature_tables() -> list[Table]:
    cells = [[name, study.summary] for name, study in STUDIES.items()]
    return [
        _build_component_table("Detectors", DETECTORS),
        _build_component_table("Descriptors", DESCRIPTORS),
        Table(title="Studies", headings=["Name", "What it shows"], cells=cells, text_column_count=2),
    ]
