"""The last stage: the cross-entropy method on whole tosses, from their recorded first rows.

A long toss is chaotic, so its slopes say little. Sampling sees the trend beneath that.
"""

from dataclasses import replace

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.data.windows import Windows
from neuroenvs.mechanics.body import Body
from neuroenvs.mechanics.tree import about_centre
from neuroenvs.mechanics.tree import body as inertia_of
from neuroenvs.spaces import BASE, ORIGIN, TURN
from neuroenvs.training.bodies.shooting import FACTORS, changed
from neuroenvs.training.errors import predict
from neuroenvs.training.job import Job
from neuroenvs.training.settings import SETTINGS
from neuroenvs.twins.free_body import FreeBodyTwin

_SPREADS = {"friction": 0.08, "stiffness": 0.4, "relaxation": 0.4, "escape": 0.4}
_SPREADS |= {"restitution": 0.05, "gravity": 0.0, "gyration": 0.1, "width": 0.0}
_SPREADS |= {"ground": 0.0, "viscous": 0.3, "dry": 0.3}
"""The first spread of each value: as a logarithm or a share of itself, or of the body's size."""


def _varied(body: Body, draws: Array, size: float) -> Body:
    step = dict(zip(_SPREADS, draws * [*_SPREADS.values()], strict=True))
    changes = {name: step[name] for name in (*FACTORS, "restitution")}
    changes |= {name: body[name] * np.expm1(step[name]) for name in ("gravity", "viscous", "dry")}
    parts = [about_centre(inertia) for inertia in body["inertias"]]
    inertias = [inertia_of(m, c, own * np.exp(step["gyration"])) for m, c, own in parts]
    centres = np.array([centre for _, centre, _ in parts])[:, None]
    changes |= {"inertias": np.array(inertias) - body["inertias"], "ground": step["ground"] * size}
    return changed(body, changes | {"points": step["width"] * (body["points"] - centres)}, size)


def _errors(twin: FreeBodyTwin, windows: Windows, size: float) -> Array:
    """Each window's mean error, of the place over the body's size and of half the angles."""
    space = twin.spec.space
    miss = space.difference(predict(twin, windows), windows.states, space.angles)
    place, turn = (np.linalg.norm(miss[..., part], axis=2) for part in (ORIGIN, TURN))
    joints = np.abs(miss[..., BASE : space.coordinates]) / np.where(twin.body.slides, size, 2)
    rows = np.nan_to_num(place / size + turn / 2 + joints.sum(axis=2), nan=SETTINGS.lost)
    return np.asarray(np.average(np.minimum(rows, SETTINGS.lost), axis=1, weights=windows.valid))


def polished(job: Job, twin: FreeBodyTwin, size: float) -> FreeBodyTwin:
    """The twin with a few overall values tuned, if that gains more than chance would."""
    rounds, count, elite = SETTINGS.polish_search
    job.progress.stage("tuning on whole tosses", rounds)
    windows = Windows.of(job.data, SETTINGS.whole_toss).at_most(SETTINGS.polish_steps)

    def varied(draws: Array) -> FreeBodyTwin:
        return replace(twin, body=_varied(twin.body, draws, size))

    mean, spread = np.zeros(len(_SPREADS)), np.ones(len(_SPREADS))
    for _ in range(rounds):
        noise = job.rng.standard_normal((count // 2, len(mean)))
        samples = mean + spread * np.vstack([noise, -noise])
        errors = [_errors(varied(draws), windows, size).mean() for draws in samples]
        best = samples[np.argsort(errors)[:elite]]
        mean, spread = best.mean(axis=0), (spread + best.std(axis=0)) / 2
        job.progress.advance(min(errors))
    gains = _errors(twin, windows, size) - _errors(found := varied(mean), windows, size)
    return found if gains.mean() > gains.std() / np.sqrt(len(gains)) else twin
