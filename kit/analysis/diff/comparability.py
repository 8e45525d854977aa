"""Checks whether two bundles measured the same experiment, and lists how their configurations differ."""

import re
from dataclasses import dataclass

from kit.analysis.suite_presentation import SuitePresentation
from kit.base.errors import format_truncated_list
from kit.bundle.compatibility import (
    FieldChanges,
    collect_files_read,
    find_changed_files,
    find_field_changes,
    find_method_changes,
    format_field_changes,
)
from kit.bundle.merge_records import make_unique_label
from kit.bundle.records import Bundle, Method
from kit.bundle.selection import group_runs_by_method, relabel_methods

# These fields differ even between two valid repetitions of an experiment.
_UNREPORTED_FIELDS = ("image.id", "image.cpuset", "image.memory_limit_bytes", "machine.memory_bytes")


@dataclass(frozen=True, kw_only=True)
class Comparability:
    obstacles: list[str]  # if there are any, results cannot be compared
    differences: list[str]
    edited_methods: list[str]  # the labels of the custom methods that differ between the bundles


def _format_reported_changes(changes: FieldChanges) -> list[str]:
    return format_field_changes({key: values for key, values in changes.items() if key not in _UNREPORTED_FIELDS})


def _describe_unmatched_names(kind: str, baseline_names: set[str], candidate_names: set[str]) -> list[str]:
    return [
        f"{kind} only in {side}: {format_truncated_list(sorted(names))}"
        for side, names in (("A", baseline_names - candidate_names), ("B", candidate_names - baseline_names))
        if names
    ]


def align_labels(baseline: Bundle, candidate: Bundle) -> Bundle:
    """Return `candidate` with the baseline's label for each method that both have.

    One method can have two labels: a suffix such as `#2` depends on the order of the methods on the command line, and
    bundle format version 2 replaced fewer argument values with `(withheld)` than later versions do.
    """
    labels: dict[str, str] = {}  # Maps a label in `candidate` to the same method's label in `baseline`.
    for is_match in (_has_same_spec_digest, lambda first, second: first.label == second.label, _is_redacted_form):
        unmatched = {method.label: method for method in baseline.methods if method.label not in labels.values()}
        for method in (method for method in candidate.methods if method.label not in labels):
            matches = [label for label, other in unmatched.items() if is_match(other, method)]
            if len(matches) == 1:
                labels[method.label] = unmatched.pop(matches[0]).label
    used_labels = {method.label for method in baseline.methods}
    for method in (method for method in candidate.methods if method.label not in labels):
        labels[method.label] = make_unique_label(method.label, {*used_labels, *labels.values()})
    return relabel_methods(candidate, {method.label: labels[method.label] for method in candidate.methods})


def _has_same_spec_digest(first: Method, second: Method) -> bool:
    identities = [(method.spec_digest, method.scale, method.threads) for method in (first, second)]
    return first.spec_digest is not None and identities[0] == identities[1]


def _is_redacted_form(first: Method, second: Method) -> bool:
    """Return whether `second.label` is `first.label` with some values replaced by `(withheld)`.

    `first` must have no `spec_digest`, as in bundle format version 2.
    """
    pattern = re.escape(second.label).replace(re.escape("(withheld)"), ".+")
    return first.spec_digest is None and first.name == second.name and bool(re.fullmatch(pattern, first.label))


def check_comparability(baseline: Bundle, candidate: Bundle, suite: SuitePresentation) -> Comparability:
    if baseline.suite != candidate.suite:
        return Comparability(
            obstacles=[f"suite {baseline.suite} -> {candidate.suite}"], differences=[], edited_methods=[]
        )
    setting_changes = find_field_changes(baseline.settings, candidate.settings, "settings")
    blocking_changes = {
        key: values
        for key, values in setting_changes.items()
        if key.startswith(("settings.protocol", "settings.options"))
    }
    comparability = Comparability(
        obstacles=_format_reported_changes(blocking_changes),
        differences=_format_reported_changes(
            {key: values for key, values in setting_changes.items() if key not in blocking_changes}
        ),
        edited_methods=[],
    )
    _compare_sequences(baseline, candidate, suite, comparability)
    _compare_methods(baseline, candidate, comparability)
    for section_name in ("software", "machine", "image"):
        baseline_section, candidate_section = getattr(baseline, section_name), getattr(candidate, section_name)
        if baseline_section and candidate_section:
            comparability.differences.extend(
                _format_reported_changes(find_field_changes(baseline_section, candidate_section, section_name))
            )
        elif baseline_section or candidate_section:
            comparability.differences.append(f"only {'A' if baseline_section else 'B'} records its {section_name}")
    if not {run.key for run in baseline.runs} & {run.key for run in candidate.runs}:
        comparability.obstacles.append("they have no run in common")
    return comparability


def _compare_sequences(
    baseline: Bundle, candidate: Bundle, suite: SuitePresentation, comparability: Comparability
) -> None:
    baseline_sequences, candidate_sequences = (
        {sequence.name: sequence for sequence in bundle.data.sequences} for bundle in (baseline, candidate)
    )
    for baseline_sequence, candidate_sequence in (
        (baseline_sequences[name], candidate_sequences[name])
        for name in sorted(baseline_sequences.keys() & candidate_sequences.keys())
    ):
        both_have_frames = baseline_sequence.frames_digest and candidate_sequence.frames_digest
        if (baseline_sequence.truth_digest, baseline_sequence.frames, baseline_sequence.starts) != (
            candidate_sequence.truth_digest,
            candidate_sequence.frames,
            candidate_sequence.starts,
        ):
            comparability.obstacles.append(f"the ground truth or the starts of {baseline_sequence.name} differ")
        elif both_have_frames and (baseline_sequence.frames_digest, baseline_sequence.levels) != (
            candidate_sequence.frames_digest,
            candidate_sequence.levels,
        ):
            comparability.obstacles.append(f"the frames of {baseline_sequence.name} differ")
        elif suite.is_output_timing_dependent and baseline_sequence.frame_rate != candidate_sequence.frame_rate:
            comparability.obstacles.append(
                f"{baseline_sequence.name} arrives at {baseline_sequence.frame_rate:g} FPS in A "
                f"and {candidate_sequence.frame_rate:g} in B"
            )
    comparability.differences.extend(
        _describe_unmatched_names("sequences", set(baseline_sequences), set(candidate_sequences))
    )


def _compare_methods(baseline: Bundle, candidate: Bundle, comparability: Comparability) -> None:
    baseline_methods, candidate_methods = (
        {method.label: method for method in bundle.methods} for bundle in (baseline, candidate)
    )
    baseline_runs, candidate_runs = group_runs_by_method(baseline.runs), group_runs_by_method(candidate.runs)
    for label in sorted(baseline_methods.keys() & candidate_methods.keys()):
        baseline_method, candidate_method = baseline_methods[label], candidate_methods[label]
        # A change to the kit's code is listed once, under the software.
        changes = {
            f"{label}.{key}": values
            for key, values in find_method_changes(baseline_method, candidate_method).items()
            if key not in ("code_digest", "measurement_version")
        }
        descriptions = _format_reported_changes(changes)
        files = collect_files_read(baseline_runs[label]), collect_files_read(candidate_runs[label])
        changed_files = find_changed_files(
            *files, compare_base_names=baseline_method.spec_digest != candidate_method.spec_digest
        )
        descriptions += [f"{label} reads {name}, whose content differs" for name in changed_files]
        # A custom tracker is expected to change between bundles, and `kit diff` exists to evaluate that change.
        is_custom = {baseline_method.origin, candidate_method.origin} != {"built_in"}
        is_comparable = is_custom or _is_same_experiment(baseline_method, candidate_method)
        (comparability.differences if is_comparable else comparability.obstacles).extend(descriptions)
        comparability.edited_methods.extend([label] if is_custom and descriptions else [])
    comparability.differences.extend(
        _describe_unmatched_names("methods", set(baseline_methods), set(candidate_methods))
    )


def _is_same_experiment(baseline: Method, candidate: Method) -> bool:
    """Return whether the parameters and files match. A missing model is ignored, since run statuses report it."""
    return baseline.parameters == candidate.parameters and (
        baseline.files == candidate.files or not (baseline.files and candidate.files)
    )


def has_same_hardware(baseline: Bundle, candidate: Bundle) -> bool:
    hardware = [
        (machine.architecture, machine.cpu_model, machine.board, machine.emulated)
        for machine in (baseline.machine, candidate.machine)
        if machine
    ]
    return len(hardware) == 2 and hardware[0] == hardware[1]


def is_output_reproducible(baseline: Bundle, candidate: Bundle, method: Method, suite: SuitePresentation) -> bool:
    """Return whether neither rounding nor randomness can explain a difference in the output of `method`."""
    if not (baseline.software and candidate.software) or baseline.settings.seed != candidate.settings.seed:
        return False
    if suite.is_output_timing_dependent or suite.is_timing_dependent(method):
        return False
    if baseline.software.opencv.flavour == candidate.software.opencv.flavour == "exact" and suite.is_bit_reproducible(
        method
    ):
        return True
    has_same_libraries = (
        baseline.software.opencv == candidate.software.opencv
        and baseline.software.packages == candidate.software.packages
    )
    return has_same_libraries and has_same_hardware(baseline, candidate)
