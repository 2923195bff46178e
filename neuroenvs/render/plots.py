"""Plots of motion. They use no pyplot, so they touch no global state and need no display."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from neuroenvs import arrays, files
from neuroenvs.arrays import Array

TRUTH, TWIN = "#9aa3b2", "#0b6fb8"
_MOST_PANELS, _MOST_POINTS = 12, 20_000
_PICTURES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
_CURVES = {
    "no_change": ("no change", TRUTH),
    "arx": ("linear ARX", "#d98a1f"),
    "error": ("twin", TWIN),
}


def check_picture_path(path: Path | None) -> None:
    """Fail before the work if a picture cannot have this suffix."""
    if path:
        arrays.choice("the plot's suffix", path.suffix.lower() or ".png", _PICTURES)


def write_picture(path: Path, figure: Figure) -> None:
    """Save a figure in the format of the path's suffix."""
    with files.writing(path, "picture") as temporary:
        figure.savefig(temporary, format=path.suffix[1:] or "png", dpi=130)


def episodes(panels: Mapping[str, tuple[Sequence[str], Sequence[Array]]], dt: float) -> Figure:
    """A panel for each group of named columns, with the episodes end to end and a line between."""
    figure = Figure(figsize=(10, 0.6 + 2 * len(panels)), layout="constrained")
    axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    starts = np.cumsum([0, *(len(x) for x in next(iter(panels.values()))[1])])
    for panel, (title, (names, parts)) in zip(axes, panels.items(), strict=True):
        rows = np.full((starts[-1] + len(parts), len(names) + 1), np.nan)  # NaN lifts the pen.
        for e, part in enumerate(parts):
            steps = starts[e] + np.arange(len(part))
            rows[steps + e] = np.column_stack([dt * steps, part])
        rows = rows[:: 1 + len(rows) // _MOST_POINTS]
        lines = panel.plot(rows[:, 0], rows[:, 1:], linewidth=0.9)
        panel.vlines(dt * starts[1:-1], 0, 1, TRUTH, lw=0.5, transform=panel.get_xaxis_transform())
        shown = lines[:_MOST_PANELS], [f" {name:.30}" for name in names[:_MOST_PANELS]]
        legend = panel.legend(
            *shown, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
        panel.set_ylabel(title)
    axes[-1].set_xlabel("time (s), with the episodes end to end")
    return figure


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
