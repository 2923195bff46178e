"""A trust summary in words, for the terminal and for the report."""

import textwrap
from collections.abc import Sequence
from typing import Any

from neuroenvs.arrays import Array
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.twin import Twin


def _percent(share: float | None) -> str:
    if share is None:
        return "not finite"
    return f"{share:.0%}" if 1 <= share < 1000 else f"{100 * share:.3g}%"


def _number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.4g}"


def plain_json(value: Any) -> Any:
    """The value with None for numbers that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: plain_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain_json(item) for item in value]
    return (
        (float(value) if abs(value) < float("inf") else None) if isinstance(value, float) else value
    )


def headline(twin: Twin) -> str:
    """The error on held-out data at the horizon of use, or else in one step."""
    if not (found := twin.card.errors.get("horizon")):
        return f"{_percent(twin.card.errors['strict'])} in one step"
    return (
        f"{_percent(found['error'])} of the motion after {found['steps'] * twin.dt:.3g} s, "
        f"against {_percent(found['linear'])} for a linear model"
    )


def description(twin: Twin) -> list[tuple[str, str]]:
    """What the twin is and where it came from, as labelled lines."""
    card, origin = twin.card, "logs" if twin.card.origin.log else "arrays"
    if system := card.origin.system:
        settings = ", ".join(f"{name}={value}" for name, value in card.origin.physics.items())
        origin = f"True{system}-v0 with {settings}"
    elif card.original:
        origin = card.original.id or "an unregistered env"

    def ranges(names: list[str], table: Array) -> str:
        return (
            "; ".join(
                f"{name} from {a:.3g} to {b:.3g}" for name, a, b in zip(names, *table, strict=True)
            )
            or "none"
        )

    delay = twin.spec.space.past // max(1, twin.spec.actions)
    return [
        ("model", f"{card.model}: {twin.contents}"),
        ("data", f"{card.steps} steps of {twin.dt:g} s from {origin}; seed {card.seed}"),
        (
            "states",
            ranges(twin.state_names, card.state_range)
            + f"; then {delay} past action(s)" * bool(delay)
            + f"; then {twin.spec.latent} hidden" * bool(twin.spec.latent),
        ),
        ("angles", ", ".join(twin.state_names[i] for i in twin.spec.angles) or "none"),
        ("actions", ranges(twin.action_names, card.action_range)),
        ("held-out error", headline(twin) + ", interrupted" * ("interrupted" in card.errors)),
    ]


def findings(summary: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each finding's name, its value, and what it means."""
    last = summary["horizon"][-1]["steps"]
    least = "at least " * (summary["holds_steps"] == last)
    band = ", ".join(
        f"{_number(size)} in {name}" for name, size in summary.get("holds_within", {}).items()
    )
    rows = [
        (
            "one-step error",
            _percent(summary["strict_error"]),
            "‖x̂′ − x′‖ / ‖x′ − x‖, with any sensor noise; predicting no change scores 100%",
        ),
    ]
    if "holds_within" in summary:  # Format 1 had another measure, which flattered.
        steps = f"{least}{summary['holds_steps']} steps ({summary['holds_seconds']:.3g} s)"
        meaning = f"open loop, from {LIMITS.holds_odds:.0%} of the starts"
        rows.append(("holds for", steps, f"{meaning}, within {band}" if band else meaning))
    optional = {
        "standard_error": (
            "standard test set",
            _percent,
            "one-step error at uniform angles, speeds and torques",
        ),
        "coverage": ("90% bound covers", _percent, "of the one-step errors; it should be near 90%"),
        "outside_training": ("outside the training range", _percent, "of the states in this data"),
        "impact_error_steps": (
            "impact timing",
            _number,
            "mean steps from a real impact to the twin's nearest",
        ),
        "jacobian_error": ("Jacobian error", _percent, "median, relative to the true [A − I, B]"),
        "energy_drift": (
            "energy drift",
            _percent,
            "median largest difference from the truth, unforced, of the start's energy",
        ),
        "energy_gain": (
            "energy gain",
            _percent,
            "the most that any unforced rollout rose above its start",
        ),
        "drift_at_rest": (
            "drift at rest",
            _number,
            "the furthest that it strays from the resting state",
        ),
        "expected_return": ("expected return", _number, "of MPCAgent inside the twin"),
        "real_return": (
            "real return",
            _number,
            "of the same agent on the real system, from the same starts",
        ),
    }
    return rows + [
        (name, show(summary[key]), meaning)
        for key, (name, show, meaning) in optional.items()
        if key in summary
    ]


def horizon_rows(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    """Steps, the twin's error, and those of its rivals."""
    return [
        (str(row["steps"]), *(_number(row[k]) for k in ("error", "no_change", "arx") if k in row))
        for row in summary["horizon"]
    ]


def verdict_text(verdict: str, reasons: Sequence[str]) -> str:
    """A verdict for a terminal."""
    items = (
        textwrap.fill(reason, 100, initial_indent="  - ", subsequent_indent="    ")
        for reason in reasons
    )
    return "\n".join([f"verdict: {verdict}", *items])


def as_text(summary: dict[str, Any]) -> str:
    """The summary for a terminal. One that an earlier release stored has no verdict."""
    lines = [f"against {summary['against']}, {summary['steps']} steps"]
    lines += [verdict_text(summary["verdict"], summary["reasons"])] if "verdict" in summary else []
    for name, value, meaning in findings(summary):
        explained = name == "holds for" and "holds_within" in summary
        lines.append(f"  {name:<28}{value}" + f" {meaning}" * explained)
    rows = horizon_rows(summary)
    table = [("horizon", "RMS error", "no change", "linear ARX")[: len(rows[0])], *rows]
    return "\n".join(lines + ["".join(f"{cell:>12}" for cell in row) for row in table])
