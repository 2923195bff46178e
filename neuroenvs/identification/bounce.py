"""The fit of a dropped ball to noisy tracks: gravity, the floor and the restitution.

Noise hides the sharp turns that a search for impacts looks for. But a bouncing ball's whole track
is a closed form in five numbers, so a global search can lay one over it.
"""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize

from neuroenvs.arrays import Array
from neuroenvs.identification.estimator import PRECISION
from neuroenvs.identification.job import Draft, Job, NoFitError
from neuroenvs.identification.refinement import ITERATIONS, LONGEST_WINDOW
from neuroenvs.identification.splits import Gapped
from neuroenvs.identification.terms.gaps import LEAST_RESTITUTION
from neuroenvs.models.bodies.term_sum import TermSum
from neuroenvs.models.bodies.terms import GAP, INELASTICITY, MASS, POTENTIAL, Term
from neuroenvs.twins.card import Card
from neuroenvs.twins.twin import Twin

_MOST_TRACKS = 8
_FLOOR_QUANTILE = 0.03
_GRID = (40, 16, 4)  # Times of a fall, restitutions, and the best.
_OUTLIERS = (0.1, 0.03)  # Past which errors count less, in turn.
_ERROR = 0.15  # Of the heights' spread. With more, they are not a ball's.
_TERMS = (
    Term(MASS, "1", (0,)),
    Term(POTENTIAL, "z", (1,)),
    Term(GAP, "z", (1,)),
    Term(GAP, "1", (0,)),
    Term(INELASTICITY, "1", (0,)),
)


class _Track(NamedTuple):
    """Times in steps, and heights as shares of the whole range."""

    times: Array
    heights: Array

    def misses(self, gravity: float, floor: float, e: float, landing: float, speed: float) -> Array:
        """Of a ball that first lands at a time and a speed. It may have been held at the top."""
        t, first = self.times - landing, 2 * e * speed / gravity
        shrink = e ** np.floor(np.log(np.clip(1 - (1 - e) * t / first, 1e-12, 1)) / np.log(e))
        since = t - first * (1 - shrink) / (1 - e)
        bounces = np.maximum(since * (e * shrink * speed - gravity * since / 2), 0)
        falls = (
            -early * (speed + gravity * early / 2) for early in (t, np.maximum(t, -speed / gravity))
        )
        found = (floor + np.where(t > 0, bounces, fall) - self.heights for fall in falls)
        return min(found, key=lambda misses: np.abs(misses).sum())

    def guess(self, gravity: float, floor: float) -> tuple[float, float]:
        """When it first lands, and how fast."""
        heights = self.heights - floor
        # The last row before it is low, or before a gap that may hide the landing.
        hidden = np.diff(self.times, append=np.inf) > np.sqrt(heights.max() / gravity / 2) + 1
        ends = hidden | (np.roll(heights, -1) < heights.max() / 4)
        low = int(np.argmax(ends & (np.maximum.accumulate(heights) >= heights.max() / 2)))
        speed = np.sqrt(2 * gravity * max(heights[: low + 1].max(), PRECISION))
        now = np.sqrt(max(speed**2 - 2 * gravity * heights[low], 0))
        return self.times[low] + (speed - now) / gravity, speed


def _misses(values: Array, tracks: list[_Track]) -> Array:
    """`values` is log gravity, the floor and the restitution, then each landing and log speed."""
    own = zip(tracks, values[3::2], np.exp(values[4::2]), strict=True)
    return np.concatenate([t.misses(np.exp(values[0]), *values[1:3], *rest) for t, *rest in own])


def _refined(values: Array, tracks: list[_Track]) -> Array:
    bounds: Any = np.outer([-np.inf, np.inf], np.ones(len(values)))
    bounds[:, 2] = LEAST_RESTITUTION, 1 - PRECISION
    for scale in _OUTLIERS:
        values = scipy.optimize.least_squares(
            _misses, values, bounds=bounds, loss="cauchy", f_scale=scale, x_scale="jac",
            max_nfev=ITERATIONS, args=(tracks,),
        ).x  # fmt: skip
    return values


def _best(tracks: list[_Track]) -> tuple[float, Array]:
    """The least mean error, and its values, from the most promising points of a grid."""

    def scored(values: Array) -> tuple[float, Array]:
        return float(np.nan_to_num(np.abs(_misses(values, tracks)).mean(), nan=np.inf)), values

    heights = np.concatenate([track.heights for track in tracks])
    floor, longest = (
        np.quantile(heights, _FLOOR_QUANTILE),
        max(len(t.times) for t in tracks),
    )
    (falls, restitutions, kept), grid = _GRID, []
    for fall, e in product(np.geomspace(3, longest, falls), np.linspace(0.2, 0.97, restitutions)):
        own = np.array([track.guess(2 / fall**2, floor) for track in tracks])
        own[:, 1] = np.log(own[:, 1])
        grid.append(scored(np.append([np.log(2 / fall**2), floor, e], own)))
    starts = sorted(grid, key=lambda entry: entry[0])[:kept]
    return min((scored(_refined(v, tracks)) for _, v in starts), key=lambda entry: entry[0])


def _tracks(data: Gapped, low: float, span: float) -> list[_Track]:
    """The longest runs. A negative `span` turns them over, for a height that points down."""
    windows = data.windows(LONGEST_WINDOW)
    rows = np.argsort(-np.ptp(windows.states[..., 0], axis=1))[:_MOST_TRACKS]
    return [
        _Track(np.flatnonzero(valid).astype(float), (x[valid, 0] - low) / span)
        for x, valid in zip(windows.states[rows], windows.valid[rows], strict=True)
    ]


def fit_bounce(job: Job) -> Draft:
    """The height may point up or down."""
    if job.spec.coordinates != 1 or job.spec.actions:
        raise NoFitError("model 'bounce' needs one position and no actions")
    job.progress.stage("looking for bounces")
    heights = np.concatenate(job.data.states)[:, 0]
    low, span = heights.min(), np.ptp(heights) or 1.0
    ways = [(low, span), (low + span, -span)]
    (error, values), way = min(
        ((_best(_tracks(job.gapped[0], *way)), way) for way in ways), key=lambda e: e[0][0]
    )
    tracks = _tracks(job.gapped[0], *way)
    spread = np.concatenate([track.heights for track in tracks]).std()
    apexes = values[3::2] + values[2] * np.exp(values[4::2] - values[0])
    rebounds = (apexes < [track.times[-1] for track in tracks]) & (values[3::2] > 0)
    if error > _ERROR * spread or not rebounds.any():
        raise NoFitError(
            "the positions are not those of a ball that falls and bounces: check the column and "
            "dt, or leave the model to 'auto'"
        )

    def twin(values: Array) -> Twin[TermSum]:
        (zero, unit), dt = way, job.spec.dt
        up, gravity = np.sign(unit), unit * np.exp(values[0]) / dt**2
        coefficients = np.array([1, gravity, up, -up * (zero + unit * values[1]), 1 - values[2]])
        noise = max(error, PRECISION) * span * np.array([1, 1 / dt])
        spec, card = replace(job.spec, signals=1, angles=()), Card(noise=noise)
        return Twin(spec, TermSum.of(_TERMS, coefficients), tolerance=PRECISION, card=card)

    unseen = _tracks(job.gapped[1], *way)
    return Draft(twin(_best(unseen)[1]), finish=lambda: twin(values))
