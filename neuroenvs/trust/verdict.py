"""The verdict: the worst that any check finds, with every reason."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.errors import RIGHT_FORCES, action_error, step_errors, strict_share
from neuroenvs.identification.splits import Span
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.trust import (
    accuracy,
    clones,
    identifiability,
    plausibility,
    returns,
    sensors,
    tosses,
)
from neuroenvs.trust.evidence import DOUBTFUL, GOOD, UNUSABLE, VERDICTS, Evidence, Finding
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.twin import AnyTwin, Twin

Check = Callable[[Evidence], Iterator[Finding]]

CHECKS: tuple[Check, ...] = (
    sensors.dead_sensor,
    sensors.saturated_sensor,
    accuracy.prediction_error,
    accuracy.cheap_rivals,
    accuracy.reward_error,
    accuracy.enough_data,
    identifiability.residuals_independent,
    plausibility.free_run,
    plausibility.steady_state,
    plausibility.positive_mass,
)
CHECKS_OF_A_FIT = (
    identifiability.excitation,
    identifiability.late_action,
    identifiability.folds_agree,
    identifiability.fall_is_known,
)
"""These ask what the data could teach, which is moot for a twin that learned from other data."""
CHECKS_OF_A_FREE_BASE: tuple[Check, ...] = (
    tosses.pose_error,
    tosses.shape_is_known,
    accuracy.enough_data,
    identifiability.excitation,
)
CHECKS_OF_A_CLONE: tuple[Check, ...] = (
    clones.markov,
    clones.step_error,
    accuracy.reward_error,
    clones.endings,
    clones.clipping,
    clones.enough_steps,
)

_UNTRIED = (
    "Its policy was never run on the original, so it may promise too much. `neuroenvs evaluate` "
    "with that env compares the two returns."
)
_DIVERGED = (
    "Its training diverged, so it is the best twin from before that. Fit again with another seed "
    "or optimizer, and check the data for wild values."
)


@np.errstate(all="ignore")
def judge(twin: Twin, evidence: Evidence) -> tuple[str, list[str]]:
    """The verdict, and the reasons with the gravest first."""
    checks = CHECKS if evidence.fitted is None else CHECKS + CHECKS_OF_A_FIT
    checks = CHECKS_OF_A_FREE_BASE if twin.spec.free_base else checks
    checks = CHECKS_OF_A_CLONE if twin.policy else checks
    findings = [finding for check in checks for finding in check(evidence)]
    findings += _bounds(twin, evidence.data.stretches(evidence.spans))
    if isinstance(twin.body, Tree) and any(finding.verdict != GOOD for finding in findings):
        findings = _beside_forces(twin, evidence, findings)
    if evidence.fitted is not None and twin.card.errors.get("diverged"):
        findings.append(Finding(DOUBTFUL, _DIVERGED))
    if challenge := twin.card.errors.get("challenge"):
        findings += returns.exploitation(challenge)
    if tried := twin.card.errors.get("returns"):
        findings += returns.return_gap(tried)
    elif twin.policy and evidence.fitted is not None:
        findings.append(Finding(DOUBTFUL, _UNTRIED))
    if evidence.fitted is None and checks == CHECKS and evidence.unseen.primary.any():
        findings += _untested(twin, evidence)
    findings.sort(key=lambda finding: -VERDICTS.index(finding.verdict))
    return findings[0].verdict if findings else DOUBTFUL, [finding.text for finding in findings]


def with_findings(verdict: str, reasons: list[str], findings: Iterable[Finding]) -> dict[str, Any]:
    """The "verdict" and the "reasons" of a report, after some more findings."""
    for finding in findings:
        worse = VERDICTS.index(finding.verdict) > VERDICTS.index(verdict)
        verdict = finding.verdict if worse else verdict
        reasons = [finding.text, *reasons] if worse else [*reasons, finding.text]
    return {"verdict": verdict, "reasons": reasons}


def with_verdict(
    twin: AnyTwin,
    data: Trajectories,
    spans: Sequence[Span],
    fitted: Trajectories,
    notes: Sequence[str] = (),
) -> AnyTwin:
    """The twin with its verdict and its error on the spans, which played no part in its fit.

    The `notes` follow the reasons.
    """
    verdict, reasons = judge(twin, evidence := Evidence(twin, data, spans, fitted, twin.card.noise))
    steps = Windows.settled(data.stretches(spans), twin.spec)
    errors = twin.card.errors | {"strict": strict_share(twin, steps)}
    if not (twin.policy or twin.spec.free_base) and evidence.unseen.primary.any():
        errors["horizon"] = evidence.headline
    return replace(
        twin, card=replace(twin.card, verdict=verdict, reasons=[*reasons, *notes], errors=errors)
    )


def coverage(twin: Twin, data: Trajectories) -> dict[str, float]:
    """The shares of one-step errors within the 90% bound, and of states outside the domain."""
    steps = Windows.settled(data, twin.spec)
    starts = steps.starts(twin.spec)
    covered = step_errors(twin, steps) <= twin.uncertainty(starts, steps.actions[:, 0])
    return {
        "coverage": float(covered.mean()),
        "outside_training": float(twin.outside(starts).mean()),
    }


def _bounds(twin: Twin, data: Trajectories) -> Iterator[Finding]:
    covered, outside = coverage(twin, data).values()
    if not LIMITS.coverage[0] <= covered <= LIMITS.coverage[1]:
        side = "too narrow" if covered < LIMITS.coverage[0] else "wider than it needs to be"
        yield Finding(
            GOOD,
            f"Its 90% bound covers {covered:.1%} of these one-step errors, so `uncertainty` is "
            f"{side}.",
        )
    if outside > LIMITS.outside:
        yield Finding(
            GOOD,
            f"{outside:.0%} of these states are outside its training range. Fit on such runs too.",
        )


def _beside_forces(twin: Twin, evidence: Evidence, findings: list[Finding]) -> list[Finding]:
    """A tree whose forces are right has a use under feedback, even if it drifts without."""
    error = action_error(twin, evidence.data.stretches(evidence.spans))
    if error > RIGHT_FORCES / 2 or evidence.unseen.worst <= LIMITS.good:
        return findings
    text = (
        f"It gives the actions for this motion to within {100 * error:.2g}%, so it serves for "
        "`inverse` and under feedback. Open loop it drifts, as even small errors of force make a "
        "slow or upright mechanism do."
    )
    drift = [f for f in accuracy.prediction_error(evidence) if f.verdict == UNUSABLE]
    milder = (f._replace(verdict=DOUBTFUL) if f in drift else f for f in findings)
    return [Finding(DOUBTFUL, text), *milder]


def _untested(twin: Twin, evidence: Evidence) -> Iterator[Finding]:
    """Data with the same blind spot as a twin's own cannot clear it of a doubt."""
    if twin.verdict != GOOD:
        yield from identifiability.excitation(evidence)
