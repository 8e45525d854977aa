"""Defines the features suite's metrics, and the entry points that `kit.runner` and `kit.analysis` call."""

from collections.abc import Iterator
from functools import cache, partial

from kit.analysis.reproduce_command import format_repeated_option
from kit.analysis.suite_presentation import SuitePresentation
from kit.base.errors import build_unknown_name_error, format_truncated_list
from kit.bundle.records import Bundle
from kit.runner.metrics import Metric, ScoringRules, make_count_metric, map_instruction_columns
from kit.suites.definition import SuiteDefinition
from kit.suites.features.claims import evaluate_feature_claims
from kit.suites.features.layouts import LAYOUTS
from kit.suites.features.methods.catalogue import DEFAULT_PAIRS, DEFAULT_THRESHOLDS
from kit.suites.features.methods.resolve import get_component_specs, resolve_method, uses_numpy_implementation
from kit.suites.features.plan import plan_tasks
from kit.suites.features.scoring import OUTPUT_COLUMNS, STAGE_COLUMNS, score_counts, score_trace

PROTOCOL = "ope"  # One pass over the frames is the suite's only protocol.

_create_accuracy_metric = partial(Metric, kind="accuracy", better="higher", unit="share", is_pooled=False)
_create_stage_metric = partial(Metric, kind="speed", better="lower", unit="ns", weight="updates")
RULES = ScoringRules(
    description="on consecutive frames, except Recovery, which is success on random pairs; sequences have equal weight",
    main_metrics=(
        _create_accuracy_metric(
            name="tracking_success",
            heading="Success",
            is_headline=True,
            description="the fraction of consecutive frame pairs in which the plane was tracked",
        ),
        _create_accuracy_metric(
            name="random_tracking_success",
            heading="Recovery",
            is_headline=True,
            description="the same for random pairs of frames",
        ),
        _create_accuracy_metric(
            name="repeatability",
            heading="Repeat",
            is_headline=True,
            description="the fraction of points that are detected again",
        ),
        _create_accuracy_metric(
            name="nn_precision",
            heading="NN prec.",
            is_headline=True,
            description="the fraction of nearest-neighbour matches that are correct",
        ),
    ),
    detail_metrics=(
        _create_accuracy_metric(name="random_repeatability", heading="Repeat, random"),
        _create_accuracy_metric(name="random_nn_precision", heading="Precision, random"),
        Metric(name="points", heading="Points", kind="other", better="higher", weight="updates"),
        *(
            _create_stage_metric(name=name, heading=f"{name.removesuffix('_ns').capitalize()} ms")
            for name in STAGE_COLUMNS
        ),
    ),
    instruction_metrics=tuple(
        make_count_metric(name=name, heading=f"{name.partition('_')[0].capitalize()} M instr.", weight="updates")
        for name in map_instruction_columns(STAGE_COLUMNS)
    ),
)


def _build_command_arguments(bundle: Bundle) -> list[str]:
    arguments = ["features", bundle.data.name]
    thresholds = dict(bundle.settings.options)
    pairs = [get_component_specs(method) for method in bundle.methods]
    if study := thresholds.pop("study", None):
        arguments += ["--study", str(study)]
    elif set(pairs) != set(DEFAULT_PAIRS):
        arguments += format_repeated_option("--detector", (detector for detector, _ in pairs))
        arguments += format_repeated_option("--descriptor", (descriptor for _, descriptor in pairs))
    for name, value in thresholds.items():
        arguments += format_repeated_option(f"--{name.replace('_', '-')}", [value], [DEFAULT_THRESHOLDS.get(name)])
    return arguments


def _generate_notes(bundle: Bundle) -> Iterator[str]:
    if labels := [method.label for method in bundle.methods if uses_numpy_implementation(method)]:
        yield f"Timed wholly or partly as the kit's NumPy code, not OpenCV's: {format_truncated_list(labels, 4, '; ')}."


@cache
def build_features_suite(protocol: str) -> SuitePresentation:
    if protocol != PROTOCOL:
        raise build_unknown_name_error("protocol for the features suite", protocol, [PROTOCOL])
    return SuitePresentation(
        name=LAYOUTS.suite,
        factory=f"{__name__}:build_features_suite",
        workload=f"{__package__}.workload:run_workload",
        describer=f"{__package__}.methods.resolve:probe_availability",
        output_columns=OUTPUT_COLUMNS,
        timing_columns=(*STAGE_COLUMNS, "wall_ns"),
        rules={"paper": RULES},
        plan_tasks=plan_tasks,
        score=score_trace,
        score_counts=score_counts,
        step_name="pair",
        build_command=_build_command_arguments,
        list_notes=_generate_notes,
        evaluate_claims=evaluate_feature_claims,
        draw_plots=f"{__package__}.plots:build_feature_plots",
    )


FEATURES = SuiteDefinition(
    layouts=LAYOUTS, default_protocol=PROTOCOL, build_presentation=build_features_suite, resolve_method=resolve_method
)
