"""What a part declares about its numbers: their names, units, bounds and priors."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.dynamics import Dynamics

WIDE, NARROW = 0.5, 0.1
"""The relative changes to expect in a value that a payload or wear alters, and in any other."""
MOST_WEIGHTS = 128
"""A larger layer of a network does not adapt."""
RIDGE = 1e-9
"""Of a matrix's size. It lets a point mass count as positive definite."""


class Parameter(NamedTuple):
    """One number of a model.

    Attributes:
        name: Its kind, and where it acts in brackets, such as "viscous[elbow]".
        place: Its index in the model's `vector`.
        deviation: That of its prior, or 0 if it is taken as given.
        logarithmic: Whether it is positive, and may be off by a large factor.
        optional: Whether a search may set it to 0, which takes its effect out of the model.
        absent: Whether that has happened, so that users do not see it.
        gauge: Whether it sets a scale on which the motion may not depend, as a lone mass does.
        joint: The one joint that it acts on, if there is one.
        carries: The names of others that grow with it, as a link's inertia does with its mass, each
            with the power of the factor.
        entry: For a gain, its entry of the current action followed by the past ones.
        ceiling: The highest value that a fit tries. Users may set any up to `high`.
    """

    name: str
    place: int
    deviation: float
    low: float = -np.inf
    high: float = np.inf
    unit: str = ""
    logarithmic: bool = False
    optional: bool = False
    absent: bool = False
    gauge: bool = False
    joint: int | None = None
    entry: int = 0
    carries: tuple[tuple[str, int], ...] = ()
    ceiling: float = np.inf

    @property
    def kind(self) -> str:
        """Its name without the place."""
        return self.name.partition("[")[0]


class Dimension(NamedTuple):
    """The powers in a unit. A length is in the unit of its joint's position."""

    force: int = 0
    length: int = 0
    action: int = 0
    time: int = 0

    def unit(self, model: Dynamics, joint: int, entry: int = 0) -> str:
        """The unit as text, where F is that of the model's forces and [x] that of a column x."""
        length = "rad" if joint in model.spec.angles else f"[{model.state_names[joint]}]"
        action = f"[{model.action_names[entry % model.spec.actions]}]" if model.spec.actions else ""
        powers = [*zip(("F", length, action, "s"), self, strict=True)]
        above, below = (
            [name + f"^{abs(k)}" * (abs(k) > 1) for name, k in powers if side * k > 0]
            for side in (1, -1)
        )
        return "/".join([" ".join(above) or "1" * bool(below), *below])


class Variation(NamedTuple):
    """How one array of a model's values, with S entries, may change once the model is in use.

    Attributes:
        spread: The deviation (S,) of each entry's change, or their covariance (S, S).
        positive: Stacks (·, k, k, S) of matrices that are linear in the entries, such as inertias,
            and must stay positive definite.
    """

    spread: Array
    positive: tuple[Array, ...] = ()


def entries(chosen: Any) -> Array:
    """The flagged entries, as a stack for `Variation.positive`."""
    return np.eye(len(chosen))[np.asarray(chosen, bool), None, None]


def whitened(stack: Array, values: Array) -> Array:
    """The matrices in axes where these values make each the identity."""
    spectra, axes = np.linalg.eigh(stack @ values)
    whitening = axes / np.sqrt(np.abs(spectra) + RIDGE * spectra.max() + 1e-300)[:, None]
    return np.asarray(np.einsum("nai,nabs,nbj->nijs", whitening, stack, whitening))


def labelled(
    kind: str, places: Any, labels: Any, deviations: Any, low: float = -np.inf, unit: str = ""
) -> Iterator[Parameter]:
    """Parameters of one kind. One with an empty label is named by its kind alone."""
    own = zip(np.ravel(places), labels, np.resize(deviations, np.size(places)), strict=True)
    for place, label, deviation in own:
        name = f"{kind}[{label}]" if label else kind
        yield Parameter(name, int(place), abs(float(deviation)), low, unit=unit)


def link_parameters(places: Any, links: Sequence[str], deviations: Array) -> Iterator[Parameter]:
    """The ten of each rigid link, from arrays (links, 10). Inertias are about the link's origin."""
    for own, link, sizes in zip(places, links, deviations, strict=True):
        axes = [f"{link},{k}" for k in ("x", "y", "z", "xx", "yy", "zz", "xy", "xz", "yz")]
        others = [*labelled("moment", own[1:4], axes[:3], sizes[1:4], unit="kg m")]
        others += labelled("inertia", own[4:], axes[3:], sizes[4:], unit="kg m^2")
        (mass,) = labelled("mass", own[:1], [link], sizes[:1], 0.0, "kg")
        yield mass._replace(carries=tuple((other.name, 1) for other in others))
        yield from others


def action_name(entry: int, model: Dynamics) -> str:
    """That of an entry of the current action followed by the past ones."""
    delay, j = divmod(entry, model.spec.actions)
    return model.action_names[j] + f"[t-{delay}]" * bool(delay)
