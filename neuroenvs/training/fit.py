"""`fit`: from a data set to a twin."""

import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from neuroenvs import arrays
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import Windows, split
from neuroenvs.spaces import Spec, StateSpace
from neuroenvs.training.job import Job
from neuroenvs.training.optimisers import OPTIMISERS
from neuroenvs.training.progress import Progress, progress_bar
from neuroenvs.training.record import card_for
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.walls import with_found_contacts
from neuroenvs.twins.twin import Twin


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
    "lagrangian": Model("neuroenvs.training.mechanical:fit_mechanism"),
    "contact": Model("neuroenvs.training.mechanical:fit_mechanism", contacts=True),
    "mlp": Model("neuroenvs.training.direct:fit_mlp", mechanical=False),
    "shallow": Model("neuroenvs.baselines.networks:fit_shallow", mechanical=False),
    "deep": Model("neuroenvs.baselines.networks:fit_deep", mechanical=False),
    "cd-lagrange": Model(f"{_STEPWISE}fit_cd_lagrange", contacts=True, restitution=True),
    "cd-lagrange-no-touch": Model(f"{_STEPWISE}fit_no_touch", contacts=True, restitution=True),
    "resnet": Model(f"{_STEPWISE}fit_resnet"),
    "resnet-contact": Model(f"{_STEPWISE}fit_resnet_contact", contacts=True),
    "vin": Model(f"{_STEPWISE}fit_vin"),
}


def fit(
    data: Trajectories,
    model: str = "auto",
    seed: int = 0,
    *,
    validation: float = SETTINGS.validation,
    optimizer: str | None = None,
    epochs: int | None = None,
    device: str = "cpu",
    restitution: float | None = None,
    progress: bool = True,
    callback: Callable[[float], None] | None = None,
) -> Twin:
    """Learn a twin from data alone. After Ctrl-C it warns and returns the best twin so far.

    Args:
        data: What to learn from.
        model: "auto" is "contact" for data with contact flags or visible impacts, "lagrangian"
            for other states that are positions and velocities, and "mlp" for the rest.
            docs/twins.md lists the others.
        seed: Decides the validation split, the first weights and the order of batches.
        validation: The share of the data that is held out, in whole stretches.
        optimizer: For the network: "adam", "lbfgs", "sgd", "cg" or "gauss-newton".
        epochs: For the network: passes over the data, or tens of full-batch iterations.
        device: Where torch trains the network.
        restitution: Only for "cd-lagrange" models, which have to be told it. The default is 1.
        progress: Whether to show a progress bar.
        callback: Called with the current error after each epoch or iteration.
    """
    if not isinstance(data, Trajectories):
        raise TypeError(
            "data must be Trajectories (see read_log and Trajectories.from_arrays), "
            f"got {type(data).__name__}"
        )
    data, model, spec = _resolve(data, arrays.choice("model", model, ["auto", *MODELS]))
    if restitution is not None and not MODELS[model].restitution:
        raise ValueError(
            f"restitution is only for the cd-lagrange models; {model!r} learns it or has none"
        )
    restitution = arrays.between("restitution", 1.0 if restitution is None else restitution, 0, 1)
    seed = arrays.count("seed", seed, 0)
    validation = arrays.between("validation", validation, 0.01, 0.5)
    optimizer = optimizer and arrays.choice("optimizer", optimizer, OPTIMISERS)
    epochs = epochs if epochs is None else arrays.count("epochs", epochs)
    _check_device(device)

    with progress_bar(progress) as bar, np.errstate(all="ignore"):
        parts, rng = split(data, validation, seed), np.random.default_rng(seed)
        job = Job(
            spec,
            data,
            *parts,
            rng,
            Progress(bar, callback),
            optimizer,
            epochs,
            str(device),
            restitution,
        )
        try:
            twin, validated = pkgutil.resolve_name(MODELS[model].trainer)(job)
            card = card_for(validated, job, model, seed)
        except KeyboardInterrupt:
            if job.progress.best is None:
                raise
            warnings.warn("the fit was interrupted, so this is the best twin so far", stacklevel=2)
            twin = job.progress.best
            card = card_for(twin, job, model, seed)
            card.errors["interrupted"] = True
    return replace(twin, card=card)


def _resolve(data: Trajectories, model: str) -> tuple[Trajectories, str, Spec]:
    """Check that the data suits the model, and settle what "auto" means."""
    n, m = data.states[0].shape[1], data.actions[0].shape[1]
    if data.steps < (needed := SETTINGS.steps_per_entry * (n + m)):
        raise ValueError(
            f"too little data: {data.steps} steps, "
            f"and {n} states with {m} actions need at least {needed}"
        )
    space, coordinates = StateSpace(n // 2, angles=data.angles), 0
    if space.size == n and all(i < space.coordinates for i in data.angles):
        turning = _unwrapped(data, space)
        if data.origin.log or _is_mechanical(turning, space):
            data, coordinates = turning, space.coordinates
    if coordinates and data.contacts is None and model in ("auto", "contact"):
        data = with_found_contacts(data, space)
    touched: Any = np.concatenate(data.contacts).any(axis=0) if data.contacts else np.zeros(0, bool)
    if model == "auto":
        model = "mlp" if not coordinates else "contact" if touched.any() else "lagrangian"
    collides = MODELS[model].contacts
    if collides and not touched.any():
        raise ValueError(
            f"model {model!r} needs data with contact in it, and no contact flag is set"
        )
    if model == "contact" and not touched.all():
        raise ValueError(
            f"contact pair {np.argmin(touched)} never touches in the data: drop its column"
        )
    if MODELS[model].mechanical and not coordinates:
        raise ValueError(
            f"model {model!r} needs states that are positions followed by their velocities, and in "
            "this data the second half of the state is not the rate of the first: check the order "
            "of the columns, dt, and that angles names any wrapped ones, or use model='mlp'"
        )
    return data, model, Spec(n, m, data.dt, coordinates, data.angles, len(touched) * collides)


def _unwrapped(data: Trajectories, space: StateSpace) -> Trajectories:
    """The data with whole turns added to angles that jump against what their velocities say."""
    angles, states = list(data.angles), []
    for x in map(np.copy, data.states):
        speeds = x[:, space.velocities][:, angles]
        moved = np.diff(x[:, angles], axis=0)
        turns = np.round((data.dt * (speeds[1:] + speeds[:-1]) / 2 - moved) / (2 * np.pi))
        x[1:, angles] += 2 * np.pi * np.cumsum(turns * (np.abs(moved) > np.pi), axis=0)
        states.append(x)
    return replace(data, states=states)


def _is_mechanical(data: Trajectories, space: StateSpace) -> bool:
    """Whether the velocities add up to the change of position, over spans that outlast noise."""
    for span in SETTINGS.rate_spans:
        states = Windows.of(data, span, whole=True).states
        moved = (states[:, -1] - states[:, 0])[:, space.positions]
        summed = np.trapezoid(states[..., space.velocities], dx=data.dt, axis=1)
        if np.linalg.norm(moved - summed) < SETTINGS.rate_mismatch * np.linalg.norm(moved):
            return True
    return False


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
