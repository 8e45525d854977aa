"""Checks the findings of Gauglitz et al. against a bundle.

Their videos are unavailable, so each conclusion applies only to the bundle's dataset.
"""

from collections.abc import Iterator

from kit.analysis.suite_presentation import Claim, SuitePresentation, format_ranked_values, sort_names_by_value
from kit.analysis.summary import Summary, summarise
from kit.bundle.reader import OpenBundle
from kit.suites.features.methods.resolve import get_component_specs
from kit.suites.features.result_queries import compute_score_curves, group_descriptor_variants, select_row_per_detector
from kit.suites.features.studies import PAPER_DESCRIPTORS, PAPER_DETECTORS

# The paper's findings are qualitative. These thresholds are the kit's interpretation of its wording.
MAX_RANDOM_REPEATABILITY_RATIO = 0.85  # "far lower"
MIN_SHORT_SIFT_PRECISION_RATIO = 0.9  # "little loss"
MAX_TILTED_PRECISION_RATIO = 0.5  # "fall quickly"


def evaluate_feature_claims(bundle: OpenBundle, suite: SuitePresentation) -> list[Claim]:
    summary = summarise(bundle.record, suite)
    return [
        *_evaluate_detector_claims(summary),
        *_evaluate_sift_claims(summary),
        *_evaluate_rotation_claims(bundle, summary),
    ]


def _evaluate_detector_claims(summary: Summary) -> Iterator[Claim]:
    rows = {
        get_component_specs(row.method)[0]: row for row in select_row_per_detector(summary) if row.method.scale == 1
    }
    rows = {
        name: rows[name]
        for name in PAPER_DETECTORS
        if name in rows and rows[name].values["random_repeatability"] is not None
    }
    texts = (
        "Detectors' times differ by orders of magnitude (taken as a factor of 30).",
        "Random pairs repeat far less than consecutive ones "
        f"(taken as under {MAX_RANDOM_REPEATABILITY_RATIO:.0%} as much).",
        "Random pairs reorder the detectors.",
    )
    if len(rows) < len(PAPER_DETECTORS):
        yield from (Claim(text, None, "needs --study 3a") for text in texts)
        return
    unit = summary.provenance.unit
    costs, consecutive, random = (
        {name: row.values[metric] or 0 for name, row in rows.items()}
        for metric in (f"detect{unit.suffix}", "repeatability", "random_repeatability")
    )
    caveat = (
        "emulated"
        if summary.is_emulated
        else "disturbed runs"
        if any(row.disturbed_run_count for row in rows.values())
        else None
    )
    cost_evidence = format_ranked_values({name: cost / 1e6 for name, cost in costs.items()}, ".1f")
    yield Claim(texts[0], max(costs.values()) >= 30 * min(costs.values()), f"{unit.plural}: {cost_evidence}", caveat)
    evidence = f"Consecutive: {format_ranked_values(consecutive)}. Random: {format_ranked_values(random)}."
    yield Claim(texts[1], sum(random.values()) < MAX_RANDOM_REPEATABILITY_RATIO * sum(consecutive.values()), evidence)
    yield Claim(texts[2], sort_names_by_value(consecutive) != sort_names_by_value(random), evidence)


def _evaluate_sift_claims(summary: Summary) -> Iterator[Claim]:
    variants = group_descriptor_variants(summary, "sift", "windows", "bins")
    precision = {
        f"{windows}x{windows}x{bins}": value
        for windows, rows in variants.items()
        for bins, row in rows.items()
        if (value := row.values["random_nn_precision"]) is not None
    }

    def compare_sift_variants(text: str, variant_names: list[str], baseline: str, min_ratio: float) -> Claim:
        if not {*variant_names, baseline} <= precision.keys():
            return Claim(text, None, "needs --study 3c")
        values = {name: precision[name] for name in (*variant_names, baseline)}
        agrees = all(values[name] > min_ratio * values[baseline] for name in variant_names)
        return Claim(text, agrees, f"Precision on random pairs: {format_ranked_values(values)}")

    yield compare_sift_variants(
        f"SIFT shrinks with little loss (taken as half the length keeping {MIN_SHORT_SIFT_PRECISION_RATIO:.0%}).",
        ["4x4x4"],
        "4x4x8",
        MIN_SHORT_SIFT_PRECISION_RATIO,
    )
    yield compare_sift_variants("4x4 windows with 2 or 3 bins beat 3x3 with 4.", ["4x4x2", "4x4x3"], "3x3x4", 1)


def _evaluate_rotation_claims(bundle: OpenBundle, summary: Summary) -> Iterator[Claim]:
    descriptor_by_label = {f"truth + {name}": name for name in PAPER_DESCRIPTORS}
    curves_by_descriptor = {
        descriptor_by_label[row.method.label]: compute_score_curves(bundle, row, "nn_precision")
        for row in summary.methods
        if row.method.label in descriptor_by_label
    }

    def compute_precisions(change: str, low_degrees: float, high_degrees: float) -> dict[str, float]:
        """Return each descriptor's mean precision in the range of `change`, or {} if any descriptor has no data."""
        means = {
            name: curves[change].compute_mean_between(low_degrees, high_degrees)
            for name, curves in curves_by_descriptor.items()
            if change in curves
        }
        valid_means = {name: mean for name, mean in means.items() if mean is not None}
        return valid_means if len(valid_means) == len(PAPER_DESCRIPTORS) else {}

    rotated = compute_precisions("rotation", 20, 180)
    agrees = set(sort_names_by_value(rotated)[:2]) == {"sift", "surf"} if rotated else None
    evidence = f"Precision past 20 degrees: {format_ranked_values(rotated)}" if rotated else "needs --study 3d"
    yield Claim("Under in-plane rotation SIFT and SURF beat the patch and patch+.", agrees, evidence)

    frontal, steep, tilted = (compute_precisions("tilt", *degrees) for degrees in ((0, 20), (50, 70), (20, 90)))
    agrees = (
        all(steep[name] < MAX_TILTED_PRECISION_RATIO * frontal[name] for name in steep) if frontal and steep else None
    )
    evidence = (
        f"Below 20 degrees: {format_ranked_values(frontal)}. From 50 to 70: {format_ranked_values(steep)}."
        if frontal and steep
        else "needs --study tilt"
    )
    yield Claim("Out of plane all fall quickly (taken as halving by 50 to 70 degrees).", agrees, evidence)
    evidence = f"Precision past 20 degrees: {format_ranked_values(tilted)}" if tilted else "needs --study tilt"
    yield Claim(
        "Out of plane the patch is slightly ahead.",
        sort_names_by_value(tilted)[0] == "patch" if tilted else None,
        evidence,
    )
