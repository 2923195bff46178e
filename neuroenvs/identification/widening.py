"""How much wider than its posterior a twin's parameters are drawn, to cover what it misses."""

import numpy as np

from neuroenvs.identification.trial import Trial
from neuroenvs.twins.twin import Twin

_FACTORS = np.geomspace(1, 1e4, 81)
_NUDGE = 1e-4  # Of a deviation of the prior, in finite differences.
_ENOUGH = 0.8  # Of the spread under the prior. Wider draws would only lose what the data taught.


def widening(twin: Twin, unseen: Trial) -> float:
    """The least tempering under which drawn twins part by as much as held-out forecasts miss.

    Both are taken at the end of the horizon, without the sensors' noise and its effect on a start.
    """
    if not (posterior := twin.card.posterior) or not unseen.primary.any():
        return 1.0
    own = tuple(parameter for parameter in twin.declared if parameter.name in posterior.names)
    places, (directions, precisions) = [p.place for p in own], posterior.directions(twin.prior(own))
    nudged = (twin.running_on(places, twin.vector[places] + _NUDGE * each) for each in directions.T)
    predicted = unseen.recorded + unseen.errors
    changes = (unseen.at_end(unseen.predict(model=other) - predicted) for other in nudged)
    effects = np.array([unseen.share(each)[unseen.primary] for each in changes]) / _NUDGE
    spreads = np.square(effects).mean(axis=1) @ (1 / (1 + np.outer(precisions, _FACTORS**-2)))
    missed = (unseen.shares**2 - unseen.sensitivity**2)[unseen.primary].mean()
    return float(_FACTORS[np.argmax(spreads >= min(missed, _ENOUGH**2 * spreads[-1]))])
