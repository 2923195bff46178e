"""The models that `fit` knows, and which of them suit a data set."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import spread
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows
from neuroenvs.identification.settings import SETTINGS
from neuroenvs.mechanics.tree import MOST_JOINTS
from neuroenvs.spaces import BASE, Spec, StateSpace


class Model(NamedTuple):
    """Where a model's trainer is, and what the model needs of its data and of its caller.

    A trainer takes a `Job`. It returns the twin, and its last form that saw no validation data.
    """

    trainer: str
    mechanical: bool = True
    contacts: bool = False
    restitution: bool = False


_STEPWISE = "neuroenvs.baselines.stepwise_fit:"
MODELS = {
    "lagrangian": Model("neuroenvs.identification.terms.fit:fit_mechanism"),
    "tree": Model("neuroenvs.identification.trees.fit:fit_tree"),
    "neural": Model("neuroenvs.identification.neural.fit:fit_neural"),
    "contact": Model("neuroenvs.identification.terms.fit:fit_mechanism", contacts=True),
    "bounce": Model("neuroenvs.identification.bounce:fit_bounce"),
    "free-body": Model("neuroenvs.identification.bodies.fit:fit_free_body"),
    "state-space": Model(
        "neuroenvs.identification.state_space.fit:fit_state_space", mechanical=False
    ),
    "mlp": Model("neuroenvs.identification.direct:fit_mlp", mechanical=False),
    "shallow": Model("neuroenvs.baselines.networks:fit_shallow", mechanical=False),
    "deep": Model("neuroenvs.baselines.networks:fit_deep", mechanical=False),
    "cd-lagrange": Model(f"{_STEPWISE}fit_cd_lagrange", contacts=True, restitution=True),
    "cd-lagrange-no-touch": Model(f"{_STEPWISE}fit_no_touch", contacts=True, restitution=True),
    "resnet": Model(f"{_STEPWISE}fit_resnet"),
    "resnet-contact": Model(f"{_STEPWISE}fit_resnet_contact", contacts=True),
    "vin": Model(f"{_STEPWISE}fit_vin"),
}


def examined(data: Trajectories) -> tuple[Trajectories, Spec]:
    """The data with any angles unwrapped, and its spec, which says whether it is mechanical."""
    n, m = data.states[0].shape[1], data.actions[0].shape[1]
    if data.steps < (needed := SETTINGS.steps_per_entry * (n + m)):
        raise ValueError(
            f"too little data: {data.steps} steps, "
            f"and {n} states with {m} actions need at least {needed}"
        )
    space, coordinates = StateSpace(n // 2, angles=data.angles, free_base=data.free_base), 0
    if data.free_base:
        links = space.coordinates - BASE + 1
        spec = Spec(n, m, data.dt, space.coordinates, data.angles, links, free_base=True)
        return replace(unwrapped(data, space), contacts=None), spec
    if space.size == n and all(i < space.coordinates for i in data.angles):
        turning = unwrapped(data, space)
        if not data.origin.outputs and (data.origin.log or _is_mechanical(turning, space)):
            data, coordinates = turning, space.coordinates
    return data, Spec(n, m, data.dt, coordinates, data.angles)


def suitable(model: str, data: Trajectories, spec: Spec) -> dict[str, Spec]:
    """The models to try in turn, with the spec of each. One that was named must suit the data."""
    if spec.free_base or model == "free-body":
        if not spec.free_base or model not in ("auto", "free-body"):
            raise ValueError(
                "the model 'free-body' is for data with free_base=True (--free-base), and is the "
                f"only one for that, but model is {model!r} and free_base is {spec.free_base}"
            )
        return {"free-body": spec}
    touched = np.concatenate(data.contacts or [np.zeros((1, 0), bool)]).sum(axis=0) > 0
    mechanical = ["contact", "lagrangian"] if touched.any() else ["lagrangian"]
    if not touched.any() and max(2, spec.actions) <= spec.coordinates <= MOST_JOINTS:
        mechanical.insert(int(spec.coordinates <= SETTINGS.tree_first_above), "tree")
    if spec.coordinates == 1 and not spec.actions and not (data.origin.log or {}).get("contacts"):
        mechanical.insert(0, "bounce")
    lengths = [len(u) for u in data.actions]
    lasting = np.median(np.repeat(lengths, lengths)) >= SETTINGS.shortest_record
    if model == "state-space" and not lasting:
        raise ValueError(
            f"model 'state-space' needs episodes of at least {SETTINGS.shortest_record} steps "
            "beside those that are held out, to find its hidden state from"
        )
    linkage = spec.coordinates and len(spec.angles) > 1 and not data.origin.derived_velocities
    plant = lasting and spec.bare <= SETTINGS.most_outputs and not linkage
    others = ["state-space"] * bool(plant) + ["mlp"]
    if spec.coordinates:
        others = mechanical + ["neural"] * bool(not lasting and not touched.any()) + others
    elif not data.origin.log:  # A state that the user put together is likely to be a whole one.
        others.reverse()
    names = others if model == "auto" else [model]
    if MODELS[names[0]].contacts and not touched.any():
        raise ValueError(
            f"model {model!r} needs data with contact in it, and no contact flag is set"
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
    return {name: replace(spec, signals=len(touched) * MODELS[name].contacts) for name in names}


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
    for span in SETTINGS.rate_spans:
        if not len(states := Windows.of(data, span, whole=True).states):
            break
        moved = (states[:, -1] - states[:, 0])[:, space.positions]
        summed = np.trapezoid(states[..., space.velocities], dx=data.dt, axis=1)
        misses, sizes = (np.linalg.norm(part / spread(moved)) for part in (moved - summed, moved))
        if misses < SETTINGS.rate_mismatch * sizes:
            return True
    return False
