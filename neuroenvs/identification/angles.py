"""Whether the motion shows that a position with no unit is an angle."""

import numpy as np

from neuroenvs.arrays import Array, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.twins.twin import Twin

_SPAN = 2.0  # Over fewer radians, a sine can pass for the straight line of a spring.
_EFFECT = 0.3  # Of the change of state, which half a turn must alter. Less may be fitted noise.
_ROWS = 500


def still_assumed(twin: Twin, data: Trajectories) -> list[int]:
    """The data's `assumed_angles`, without those on which the twin's forces depend periodically.

    A network repeats with each turn whatever it learns, so it has to have seen a whole one.
    """
    spec, assumed = twin.spec, [i for i in data.origin.assumed_angles if i in twin.spec.angles]
    states, actions = (thinned(rows, _ROWS) for rows in data.transitions()[:2])
    spans = np.ptp(np.concatenate(data.states), axis=0)

    def accelerations(shift: Array) -> Array:
        x = spec.complete(states + shift, actions)
        after = twin.outputs(x, actions[:, None])[:, 0, : spec.states]
        return np.nan_to_num(after - x)[:, spec.space.velocities]

    def shown(i: int) -> bool:
        if i not in twin.repeating or spans[i] < (2 * np.pi if twin.has_network else _SPAN):
            return False
        usual, turned = (accelerations(k * np.pi * np.eye(spec.bare)[i]) for k in (0, 1))
        return bool(np.linalg.norm(turned - usual) > _EFFECT * np.linalg.norm(usual))

    return [i for i in assumed if not shown(i)]
