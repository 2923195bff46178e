"""`fit`: from a data set to a twin."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from neuroenvs import arrays
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.files import PathLike
from neuroenvs.interrupts import interruptible
from neuroenvs.robots.fitted import robot_for, with_limits
from neuroenvs.training.angles import still_assumed
from neuroenvs.training.job import Job
from neuroenvs.training.models import MODELS, examined, suitable
from neuroenvs.training.optimisers import OPTIMISERS
from neuroenvs.training.progress import Progress, progress_bar
from neuroenvs.training.record import unchecked_card, widened, with_error_model
from neuroenvs.training.rehearsal import checked_start, remembered
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.splits import Gapped, split
from neuroenvs.training.state_space.subspace import one_step_twin
from neuroenvs.training.walls import with_found_contacts
from neuroenvs.trust.choice import Choice, choose, refine
from neuroenvs.trust.limits import LIMITS
from neuroenvs.trust.trial import wanted_horizon
from neuroenvs.trust.verdict import with_verdict
from neuroenvs.twins.twin import Twin

_CHECKING_SECONDS = 2.0  # After Ctrl-C. A twin that takes longer to judge stays unchecked.


def fit(
    data: Trajectories,
    model: str = "auto",
    seed: int = 0,
    *,
    robot: PathLike | None = None,
    start: Twin | None = None,
    validation: float = SETTINGS.validation,
    optimizer: str | None = None,
    epochs: int | None = None,
    device: str = "cpu",
    restitution: float | None = None,
    progress: bool = True,
    callback: Callable[[float], None] | None = None,
) -> Twin:
    """Learn a twin from data alone, and judge it on stretches that it never saw.

    See `twin.verdict` and `twin.reasons`. An unusable twin is returned too, with a warning. So is
    the best twin so far after Ctrl-C, within seconds.

    Args:
        data: What to learn from.
        model: "auto" tries the models that suit the data until one leaves only noise, and the
            last of `twin.reasons` says what it chose. docs/twins.md lists them all.
        seed: Decides which stretches are held out, the first weights and the order of batches.
        robot: A URDF or MJCF file, with the geometry of a "tree", a guess at its inertias, and
            the stops and efforts that plans keep to.
        start: An older twin of the same system, to refine on this data and on what it learned
            from. It keeps its form, unless that cannot explain the new data.
        validation: The share of the fitted data that only guides choices, in whole stretches.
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
    model = arrays.choice("model", model, ["auto", *MODELS])
    if restitution is not None and not (model in MODELS and MODELS[model].restitution):
        raise ValueError(
            f"restitution is only for the cd-lagrange models; {model!r} learns it or has none"
        )
    if robot is not None and model not in ("auto", "tree"):
        raise ValueError(f"robot is only for the model 'tree', not {model!r}")
    if robot is not None and data.free_base:
        raise ValueError("robot is only for a fixed base: a free one is learned from its poses")
    if start is not None:
        start = checked_start(start, data)
        if robot is not None or model not in ("auto", start.card.model):
            raise ValueError(f"start is a {start.card.model!r} twin, so leave out model and robot")
        same = {"dt": start.dt, "angles": start.spec.angles, "rewards": None, "terminations": None}
        data = replace(data, **same)  # type: ignore[arg-type]
        data = data.with_origin(**vars(data.origin.joined(start.card.origin)))
    stated, data = (None, data) if robot is None else robot_for(robot, data)
    model = model if stated is None else "tree"
    restitution = arrays.between("restitution", 1.0 if restitution is None else restitution, 0, 1)
    seed = arrays.count("seed", seed, 0)
    validation = arrays.between("validation", validation, 0.01, 0.5)
    optimizer = optimizer and arrays.choice("optimizer", optimizer, OPTIMISERS)
    epochs = epochs if epochs is None else arrays.count("epochs", epochs)
    _check_device(device)

    (data, spec), rng = examined(data), np.random.default_rng(seed)
    horizon = wanted_horizon(data, spec.space)
    flat = spec.coordinates and not spec.free_base
    if flat and data.contacts is None and model in ("auto", "contact"):
        data = with_found_contacts(data, spec.space)
    fitted, test, places = split(data, LIMITS.test_share, rng, horizon)
    steps, recorded = data.steps, (data, test, fitted)
    if start:  # The verdict's stretches are all new, since `start` has seen the others.
        old = remembered(start, data, rng)
        places += [(len(data.actions) + e, 0, len(u)) for e, u in enumerate(old.actions)]
        data, fitted, steps = data + old, fitted + old, steps + start.card.steps
        recorded = (data, test, fitted) if start.card.sample else recorded  # Not its own runs.
    inner, whole = split(fitted, validation, rng, horizon), Gapped(data, places)
    models = suitable(model, fitted, spec)

    with progress_bar(progress) as bar, np.errstate(all="ignore"):
        report = Progress(bar, callback)
        job = Job(spec, fitted, inner.kept, inner.spans, rng, report, (whole, whole.within(inner)))
        job = replace(job, optimizer=optimizer, epochs=epochs, device=str(device))
        job = replace(job, restitution=restitution, robot=stated and stated.tree, start=start)
        twins: list[Twin] = []  # Each knows more about itself than the one before.

        def record(choice: Choice, data: Trajectories) -> Twin:
            card = unchecked_card(choice.twin, data, choice.name, seed)
            card = widened(card, start, steps) if start else card
            card = with_limits(card, choice.twin, stated) if stated else card
            card.errors.update({"diverged": True} if report.diverged else {})
            twins.append(replace(choice.twin, card=card))
            return twins[-1]

        def check(choice: Choice) -> None:
            twin = record(choice, data.with_origin(assumed_angles=still_assumed(choice.twin, data)))
            # A few dozen coefficients cannot overfit one step, so all steps can calibrate them.
            rows = (job.validation, job.training) if twin.has_network else (job.data,)
            twins.append(twin := with_error_model(twin, *rows))
            notes = choice.reasons(twin) if model == "auto" else ()
            twins.append(with_verdict(twin, *recorded, notes))

        choice = None
        with interruptible() as interruption:
            choice = (refine if start else choose)(job, models, horizon)
            idle = {"optimizer": optimizer, "epochs": epochs, "device": device != "cpu"}
            if not report.networks and (given := " or ".join(k for k, v in idle.items() if v)):
                warnings.warn(f"no network was trained, so {given} did not apply", stacklevel=2)
            report.stage("checking the twin")
            check(choice)
        if interruption.happened:
            record(choice := choice or _best_so_far(job), data)
            with interruptible(_CHECKING_SECONDS):
                check(choice)
            twins[-1].card.errors["interrupted"] = True
            warnings.warn("the fit was interrupted, so this is the best twin so far", stacklevel=2)
    twin = twins[-1]
    twin.warn_if_unusable()
    return twin


def _best_so_far(job: Job) -> Choice:
    """A finished model, or the one in hand, or the older twin, or else a linear one."""
    progress = job.progress
    if progress.chosen:
        return Choice(*progress.chosen)
    if progress.best:
        return Choice(progress.best, progress.model)
    if job.start:
        return Choice(job.start, job.start.card.model)
    if job.spec.free_base:
        raise KeyboardInterrupt
    return Choice(one_step_twin(job.training, job.spec), "state-space")


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
