"""Plots of predictions. They use no pyplot, so they touch no global state and need no display."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from neuroenvs.arrays import Array

TRUTH, TWIN = "#9aa3b2", "#0b6fb8"
_MOST_PANELS = 12
_CURVES = {
    "no_change": ("no change", TRUTH),
    "arx": ("linear ARX", "#d98a1f"),
    "error": ("twin", TWIN),
}


def twin_over_truth(recorded: Array, predicted: Array, dt: float, names: Sequence[str]) -> Figure:
    """A panel for each entry of the state: positions on the left, velocities on the right."""
    shown = min(len(names), _MOST_PANELS)
    rows = (shown + 1) // 2
    figure = Figure(figsize=(9, 0.7 + 1.5 * rows), layout="constrained")
    panels = figure.subplots(rows, 2, sharex=True, squeeze=False)
    time = dt * np.arange(len(recorded))
    for i, panel in enumerate(panels.T.flat):
        if i >= shown:
            panel.set_visible(False)
            continue
        panel.plot(time, recorded[:, i], color=TRUTH, linewidth=3.5, label="truth")
        panel.plot(time, predicted[:, i], color=TWIN, linewidth=1.2, label="twin, open loop")
        panel.set_ylabel(names[i], parse_math=False)
    for panel in panels[-1]:
        panel.set_xlabel("time (s)")
    figure.legend(
        *panels[0, 0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=2,
        frameon=False,
    )
    return figure


def error_against_horizon(curves: Mapping[str, Array], dt: float) -> Figure:
    """The twin's error beside those of its rivals."""
    figure = Figure(figsize=(9, 3), layout="constrained")
    panel, time = figure.subplots(), dt * np.arange(1, len(curves["error"]) + 1)
    for key, (label, colour) in _CURVES.items():
        panel.semilogy(time, curves[key] + 1e-16, ".-", color=colour, markersize=3, label=label)
    panel.set(xlabel="horizon (s)", ylabel="RMS error")
    panel.grid(alpha=0.3)
    panel.legend(frameon=False)
    return figure
