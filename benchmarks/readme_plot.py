"""Draws the README's plot. Usage: python -m benchmarks.readme_plot ACCURACY_BUNDLE VIRTUAL_PI_BUNDLE... OUT.png"""

import sys

from kit import api
from kit.analysis.report.pareto_plot import annotate_points
from kit.analysis.report.style import create_axes, set_log_scale

KIT_TRACKERS = ("lite", "duo", "duo-max")

accuracy_bundle_path, *virtual_pi_bundle_paths, output_path = sys.argv[1:]
summary = api.summarise(api.load_bundle(accuracy_bundle_path))
costs = {
    row["method"]: float(row["instructions"] or 0) / 1e6 for path in virtual_pi_bundle_paths for row in api.rows(path)
}
footer = f"Accuracy on {len(summary.sequences)} sequences that no tuning used. The kit's own trackers are blue."
x_label = "Millions of instructions an update, on an emulated Cortex-A53"
figure, axes = create_axes("Accuracy against cost", footer, x_label, "Mean Jaccard", 4.2)
labelled_points = [(row.method.label, (costs[row.method.label], row.values["jaccard"] or 0)) for row in summary.methods]
for name, point in labelled_points:
    axes.plot(*point, "o", color="#0072b2" if name in KIT_TRACKERS else "#666666")
set_log_scale(axes)
axes.margins(0.12)
annotate_points(axes, [(name, point, name in KIT_TRACKERS) for name, point in labelled_points])
figure.savefig(output_path, dpi=110)
