"""Count the planned and finished runs of a bundle, and select or relabel a subset of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import count

from msgspec.structs import replace

from kit.bundle.records import Bundle, Method, Run, RunKey, RunLabels


def group_runs_by_method(runs: Iterable[Run]) -> dict[str, list[Run]]:
    runs_by_method: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        runs_by_method[run.key.method].append(run)
    return runs_by_method


def get_run_labels(bundle: Bundle, run: Run) -> RunLabels:
    return run.labels or RunLabels(label=bundle.label, commit=bundle.commit)


def join_run_labels(bundle: Bundle, runs: Iterable[Run]) -> RunLabels:
    """Return the distinct labels and the distinct commits of `runs`, each joined by commas. Default to the bundle's."""
    distinct_labels = dict.fromkeys(get_run_labels(bundle, run) for run in runs)
    if not distinct_labels:
        return RunLabels(label=bundle.label, commit=bundle.commit)
    return RunLabels(
        label=", ".join(dict.fromkeys(labels.label for labels in distinct_labels if labels.label)) or None,
        commit=", ".join(dict.fromkeys(labels.commit for labels in distinct_labels if labels.commit)) or None,
    )


def get_planned_repeat_count(bundle: Bundle, method: Method) -> int:
    """Return how many repeats `method` needs: 1 if it is imported, since other toolkits' repeat counts vary."""
    return 1 if method.origin == "imported" else method.repeat_count or bundle.settings.repeat


def count_planned_runs(bundle: Bundle, method: Method) -> int:
    # A sequence without frames came from imported results, and was never planned for a measured method.
    sequences = (
        sequence for sequence in bundle.data.sequences if sequence.frames_digest or method.origin == "imported"
    )
    start_count = sum(len(sequence.starts) for sequence in sequences)
    return 1 if method.stand_in else get_planned_repeat_count(bundle, method) * start_count


def count_complete_repeats(bundle: Bundle, runs: Iterable[Run]) -> dict[str, int]:
    """Return the number of consecutive complete repeats in one method's `runs`, by sequence name.

    A repeat is complete if it has a run for every start. A sequence whose first repeat is incomplete is left out.
    """
    start_counts = Counter((run.key.sequence, run.key.repeat) for run in runs)
    repeat_counts = {
        sequence.name: next(
            repeat for repeat in count() if start_counts[sequence.name, repeat] < max(len(sequence.starts), 1)
        )
        for sequence in bundle.data.sequences
    }
    return {name: repeat_count for name, repeat_count in repeat_counts.items() if repeat_count}


def find_unfinished_methods(bundle: Bundle) -> list[Method]:
    """Return the methods that lack some of their planned runs.

    Earlier versions of an edited method, and imported methods in a bundle that records a machine, are excluded,
    because no command completes them.
    """
    runs_by_method = group_runs_by_method(bundle.runs)
    return [
        method
        for method in bundle.methods
        if not (method.earlier_version_of or (method.origin == "imported" and bundle.machine))
        and sum(run.key.repeat < get_planned_repeat_count(bundle, method) for run in runs_by_method[method.label])
        < count_planned_runs(bundle, method)
    ]


def _transform_run_lists(bundle: Bundle, transform: Callable[[list[Run]], list[Run]]) -> Bundle:
    quick = bundle.quick and replace(
        bundle.quick, local_runs=transform(bundle.quick.local_runs), stretches=transform(bundle.quick.stretches)
    )
    return replace(bundle, runs=transform(bundle.runs), replaced_runs=transform(bundle.replaced_runs), quick=quick)


def filter_bundle(
    bundle: Bundle,
    labels: Collection[str] | None = None,
    sequences: Collection[str] | None = None,
    repeat: int | None = None,
) -> Bundle:
    """Return `bundle` with only the methods `labels`, in that order, on `sequences`, for the first `repeat` repeats.

    An argument that is None selects everything.
    """
    methods_by_label = {method.label: method for method in bundle.methods}
    methods = {label: methods_by_label[label] for label in (methods_by_label if labels is None else labels)}
    selected_sequences = {
        sequence.name: sequence for sequence in bundle.data.sequences if sequences is None or sequence.name in sequences
    }

    def is_selected(key: RunKey) -> bool:
        return key.method in methods and key.sequence in selected_sequences and (repeat is None or key.repeat < repeat)

    return replace(
        _transform_run_lists(bundle, lambda runs: [run for run in runs if is_selected(run.key)]),
        methods=[replace(method, repeat_count=repeat or method.repeat_count) for method in methods.values()],
        data=replace(bundle.data, sequences=list(selected_sequences.values())),
        settings=replace(bundle.settings, repeat=repeat or bundle.settings.repeat),
    )


def relabel_methods(bundle: Bundle, labels: Mapping[str, str]) -> Bundle:
    """Return the methods of `bundle` that are keys of `labels`, each under the label that it maps to."""
    filtered = filter_bundle(bundle, labels)

    def relabel_runs(runs: list[Run]) -> list[Run]:
        return [replace(run, key=replace(run.key, method=labels[run.key.method])) for run in runs]

    methods = [replace(method, label=labels[method.label]) for method in filtered.methods]
    return replace(_transform_run_lists(filtered, relabel_runs), methods=methods)
