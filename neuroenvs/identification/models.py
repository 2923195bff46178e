"""The models that `fit` knows, and which of them suit a data set."""

from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from neuroenvs.arrays import spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.servos.targets import targets
from neuroenvs.models.bodies.tree import MOST_JOINTS
from neuroenvs.spaces import BASE, Spec, StateSpace
from neuroenvs.twins.system import SYSTEM

_STEPS_PER_ENTRY = 10  # The fewest steps, for each entry of the state and the action.
_RATE_SPANS = (1, 8, 32)  # Steps over which velocities must add up to the motion,
_RATE_MISMATCH = 0.5  # to within this share of it, for a state to count as mechanical.
FEW_JOINTS = 3  # With more coordinates, there are too many places to try every part at.
_SHORTEST_RECORD = 32  # Steps in a usual episode, for such a model to be fitted.
_FEWEST_ROTORS = 3
_MOST_OUTPUTS = 8  # Entries of a bare state, for "auto" to try one.


class Model(NamedTuple):
    """Where a model's trainer is, and what the model needs of its data and of its caller.

    A trainer takes a `Job` and gives a `Draft`. So does `onward`, if the model has another one for
    going on from an older twin.
    """

    trainer: str
    mechanical: bool = True
    contacts: bool = False
    restitution: bool = False
    onward: str = ""
    torch: bool = False


Turn = Literal["before", "beside", "after"]
BEFORE, BESIDE, AFTER = get_args(Turn)


class Candidate(NamedTuple):
    """A model in a search.

    Attributes:
        above: It is tried while the best one leaves a larger share of the motion unexplained.
        turn: Whether it is tried before the others grow, as it may leave them nothing to explain,
            or beside them, or only after them, as it costs much.
    """

    spec: Spec
    above: float = 0.0
    turn: Turn = BESIDE


POOR = 0.25
"""Past this share of the motion, every candidate is tried, and a large network is worth it."""
_NEGLIGIBLE, _EXPLAINED = 0.03, 0.005  # Shares that need no slow rival, and no rival at all.
_EXACT = 5e-4
"""A share that needs no tree. Wrong terms can explain small swings well, and fail upright."""

_REFIT = "neuroenvs.identification.onward:refit"
_VEHICLES = "neuroenvs.identification.vehicles."
_STEPWISE = "neuroenvs.baselines.stepwise_fit:"
MODELS = {
    "lagrangian": Model("neuroenvs.identification.terms.fit:fit_mechanism", onward=_REFIT),
    "tree": Model("neuroenvs.identification.trees.fit:fit_tree", onward=_REFIT),
    "servo": Model("neuroenvs.identification.servos.fit:fit_servos", onward=_REFIT),
    "neural": Model("neuroenvs.identification.neural.fit:fit_neural", torch=True),
    "contact": Model(
        "neuroenvs.identification.terms.fit:fit_mechanism", contacts=True, onward=_REFIT
    ),
    SYSTEM: Model(
        "neuroenvs.identification.graphs.fit:fit_system", mechanical=False, onward=_REFIT
    ),
    "car": Model(f"{_VEHICLES}car:fit_car", mechanical=False, onward=_REFIT),
    "differential-drive": Model(f"{_VEHICLES}differential:fit_differential_drive", onward=_REFIT),
    "multirotor": Model(f"{_VEHICLES}multirotor:fit_multirotor", onward=_REFIT),
    "bounce": Model("neuroenvs.identification.bounce:fit_bounce"),
    "free-body": Model("neuroenvs.identification.bodies.fit:fit_free_body"),
    "walker": Model("neuroenvs.identification.walkers.fit:fit_walker"),
    "state-space": Model(
        "neuroenvs.identification.state_space.fit:fit_state_space", mechanical=False
    ),
    "linear": Model("neuroenvs.identification.state_space.fit:fit_linear", mechanical=False),
    "mlp": Model("neuroenvs.identification.networks.direct:fit_mlp", mechanical=False, torch=True),
    "shallow": Model("neuroenvs.baselines.networks:fit_shallow", mechanical=False, torch=True),
    "deep": Model("neuroenvs.baselines.networks:fit_deep", mechanical=False, torch=True),
    "cd-lagrange": Model(
        f"{_STEPWISE}fit_cd_lagrange", contacts=True, restitution=True, torch=True
    ),
    "cd-lagrange-no-touch": Model(
        f"{_STEPWISE}fit_no_touch", contacts=True, restitution=True, torch=True
    ),
    "resnet": Model(f"{_STEPWISE}fit_resnet", torch=True),
    "resnet-contact": Model(f"{_STEPWISE}fit_resnet_contact", contacts=True, torch=True),
    "vin": Model(f"{_STEPWISE}fit_vin", torch=True),
}
_FREE, _PLANAR = "free_base=True (--free-base)", "planar_base=True (--planar-base)"
_NEEDS = {
    "free-body": _FREE,
    "walker": _FREE,
    "multirotor": f"{_FREE}, no joints and at least {_FEWEST_ROTORS} actions",
    "car": f"several actions, and {_PLANAR} or its three velocities as outputs",
    "differential-drive": _PLANAR,
}
OPTIMISERS = {
    "adam": "neuroenvs.identification.networks.optimisers:adam",
    "lbfgs": "neuroenvs.identification.networks.optimisers:lbfgs",
    "sgd": "neuroenvs.baselines.optimisers:sgd",
    "cg": "neuroenvs.baselines.optimisers:conjugate_gradients",
    "gauss-newton": "neuroenvs.baselines.optimisers:gauss_newton",
}


def examined(data: Trajectories) -> tuple[Trajectories, Spec]:
    """The data with any angles unwrapped, and its spec, which says whether it is mechanical."""
    n, m = data.states[0].shape[1], data.actions[0].shape[1]
    if data.steps < (needed := _STEPS_PER_ENTRY * (n + m)):
        raise ValueError(
            f"too little data: {data.steps} steps, "
            f"and {n} states with {m} actions need at least {needed}: record more"
        )
    space, coordinates = StateSpace(n // 2, angles=data.angles, free_base=data.free_base), 0
    if data.free_base:
        links = space.coordinates - BASE + 1
        spec = Spec(n, m, data.dt, space.coordinates, data.angles, links, free_base=True)
        return replace(unwrapped(data, space), contacts=None), spec
    if space.size == n and all(i < space.coordinates for i in data.angles):
        turning = unwrapped(data, space)
        if not data.origin.outputs and (
            data.origin.log or data.origin.planar_base or _is_mechanical(turning, space)
        ):
            data, coordinates = turning, space.coordinates
    return data, Spec(n, m, data.dt, coordinates, data.angles)


def suitable(model: str, data: Trajectories, spec: Spec, robot: bool) -> dict[str, Candidate]:
    """The models to try, the likeliest first. One that was named must suit the data.

    With a `robot` file, they are those that take its geometry.
    """
    vehicles = _vehicles(data, spec)
    if spec.free_base and (robot or model == "walker"):
        return {"walker": Candidate(spec)}
    if spec.free_base or data.origin.planar_base:
        own = vehicles | ({"free-body": Candidate(spec, np.inf, AFTER)} if spec.free_base else {})
        if model not in ("auto", *own, *[SYSTEM] * (not spec.free_base)):
            base = "free" if spec.free_base else "planar"
            raise ValueError(
                f"this data with {base}_base=True (--{base}-base) takes the model "
                f"{' or '.join(map(repr, own))}, and not {model!r}"
            )
        if model != SYSTEM:
            return own if model == "auto" else {model: own[model]}
    if model in _NEEDS and model not in vehicles:
        raise ValueError(f"the model {model!r} is for data with {_NEEDS[model]}")
    touched = np.concatenate(data.contacts or [np.zeros((1, 0), bool)]).sum(axis=0) > 0
    if model == "state-space" and not _lasting(data):
        raise ValueError(
            f"model 'state-space' needs episodes of at least {_SHORTEST_RECORD} steps "
            "beside those that are held out, to find its hidden state from"
        )
    if model != "auto":
        found = {model: (0.0, BESIDE)}
    elif robot:
        found = _servos(data, spec, "tree") or {"tree": (0.0, BESIDE)}
    else:
        found = _automatic(data, spec, touched.any())
    names = list(found)
    if MODELS[names[0]].contacts and not touched.any():
        raise ValueError(
            f"model {model!r} needs data with contact in it, and no contact flag is set: "
            "name the flags' columns with contacts=, or leave the model to 'auto'"
        )
    if names[0] == "contact" and not touched.all():
        raise ValueError(
            f"contact pair {np.argmin(touched)} never touches in the data: drop its column"
        )
    if MODELS[names[0]].mechanical and not spec.coordinates:
        raise ValueError(
            f"model {model!r} needs states that are positions followed by their velocities, and in "
            "this data the second half of the state is not the rate of the first: check the order "
            "of the columns, dt, and that angles names any wrapped ones, or use model='mlp'"
        )
    return (vehicles if model == "auto" else {}) | {
        name: Candidate(replace(spec, signals=len(touched) * MODELS[name].contacts), *own)
        for name, own in found.items()
    }


def _vehicles(data: Trajectories, spec: Spec) -> dict[str, Candidate]:
    """Those that the data has the shape of. Each gives up at once if it does not move like one."""
    if spec.free_base:
        flies = spec.coordinates == BASE and spec.actions >= _FEWEST_ROTORS
        return {"multirotor": Candidate(replace(spec, signals=0))} if flies else {}
    velocities = len(data.origin.outputs) == spec.bare == 3 and not spec.angles
    steers = spec.actions > 1 and (velocities or data.origin.planar_base)
    found = {"car": Candidate(spec)} if steers else {}
    drive = Candidate(spec, _NEGLIGIBLE)
    return found | ({"differential-drive": drive} if data.origin.planar_base else {})


def _automatic(data: Trajectories, spec: Spec, contacts: bool) -> dict[str, tuple[float, Turn]]:
    """For each model that may suit the data, the rest of its `Candidate`. One is always linear."""
    n, few = spec.coordinates, spec.coordinates <= FEW_JOINTS
    found: dict[str, tuple[float, Turn]] = {}
    if n == 1 and not spec.actions and not (data.origin.log or {}).get("contacts"):
        found["bounce"] = 0.0, BESIDE
    if n and contacts:
        found |= {"contact": (_EXPLAINED, BESIDE), "lagrangian": (POOR, AFTER)}
    elif max(2, spec.actions) <= n <= MOST_JOINTS and not few:  # Terms are slow and seldom right.
        found |= {"tree": (0.0, BESIDE), "lagrangian": (_NEGLIGIBLE, AFTER)}
    elif n:
        found["lagrangian"] = POOR, AFTER
        found |= {"tree": (_EXACT, BEFORE)} if max(2, spec.actions) <= n <= MOST_JOINTS else {}
    if n <= MOST_JOINTS and spec.actions <= n and not contacts:
        found = _servos(data, spec, "tree" if n > 1 else "lagrangian") or found
    if n and not contacts and not _lasting(data):
        found["neural"] = _EXPLAINED if few else POOR, AFTER
    if not n and not data.origin.log:  # A state that the user put together is likely a whole one.
        found["mlp"] = 0.0, BESIDE
    # Several links swing in ways that a state-space model learns only for the runs that it saw.
    links = bool(n) and len(spec.angles) > 1
    suits = searchable(data, spec) and (not links or data.origin.derived_velocities)
    if suits and few and spec.actions and not links and not contacts:
        found["state-space"] = _EXPLAINED, BESIDE
    else:
        found |= {"state-space": (POOR, AFTER)} if suits else {}
        found["linear"] = _NEGLIGIBLE, BESIDE
    return found | ({} if "mlp" in found else {"mlp": (POOR, AFTER)})


def _servos(data: Trajectories, spec: Spec, rival: str) -> dict[str, tuple[float, Turn]]:
    """If the actions look like targets. By chance a few forces do too, so they have a rival."""
    above = _EXPLAINED if spec.coordinates <= FEW_JOINTS else POOR / 2
    return {"servo": (0.0, BESIDE), rival: (above, AFTER)} if targets(data, spec) else {}


def searchable(data: Trajectories, spec: Spec) -> bool:
    """Whether a state-space model can find its hidden entries from the data."""
    return _lasting(data) and spec.bare <= _MOST_OUTPUTS


def _lasting(data: Trajectories) -> bool:
    lengths = [len(u) for u in data.actions]
    return bool(np.median(np.repeat(lengths, lengths)) >= _SHORTEST_RECORD)


def unwrapped(data: Trajectories, space: StateSpace) -> Trajectories:
    """The data with whole turns added to angles that jump against what their velocities say."""
    angles, states = list(data.angles), []
    for x in map(np.copy, data.states):
        speeds = x[:, space.velocities][:, [i - space.free_base for i in angles]]
        moved = np.diff(x[:, angles], axis=0)
        turns = np.round((data.dt * (speeds[1:] + speeds[:-1]) / 2 - moved) / (2 * np.pi))
        x[1:, angles] += 2 * np.pi * np.cumsum(turns * (np.abs(moved) > np.pi), axis=0)
        states.append(x)
    return replace(data, states=states)


def _is_mechanical(data: Trajectories, space: StateSpace) -> bool:
    """Whether the velocities add up to the change of position, over spans that outlast noise."""
    for span in _RATE_SPANS:
        if not len(states := Windows.of(data, span, whole=True).states):
            break
        moved = (states[:, -1] - states[:, 0])[:, space.positions]
        summed = np.trapezoid(states[..., space.velocities], dx=data.dt, axis=1)
        misses, sizes = (np.linalg.norm(part / spread(moved)) for part in (moved - summed, moved))
        if misses < _RATE_MISMATCH * sizes:
            return True
    return False
