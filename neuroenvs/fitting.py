"""`fit`: from a data set to a twin."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neuroenvs import arrays, extras
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.files import PathLike
from neuroenvs.identification.graphs.fit import spec_for
from neuroenvs.identification.job import Job
from neuroenvs.identification.models import MODELS, OPTIMISERS, Candidate, examined, suitable
from neuroenvs.identification.progress import Progress, Status, progress_bar
from neuroenvs.identification.rehearsal import as_more_data, checked_start, remembered
from neuroenvs.identification.search import Choice, search, search_onward
from neuroenvs.identification.splits import VALIDATION, Gapped, split
from neuroenvs.identification.state_space.subspace import one_step_twin
from neuroenvs.identification.trial import wanted_horizon
from neuroenvs.identification.walls import with_found_contacts
from neuroenvs.interrupts import interruptible
from neuroenvs.robots.fitted import robot_for
from neuroenvs.trust.finish import Finish
from neuroenvs.trust.limits import LIMITS
from neuroenvs.twins.system import SYSTEM, System, template_of
from neuroenvs.twins.twin import Twin

_CHECKING_SECONDS = 2.0  # After Ctrl-C. A twin that takes longer to judge stays unchecked.
_CHECKING_SHARE, _MOST_FOR_CHECKS = 0.2, 20.0  # Of a time limit, and in seconds.


def fit(
    data: Trajectories,
    model: str | System = "auto",
    seed: int = 0,
    *,
    robot: PathLike | None = None,
    start: Twin | None = None,
    seconds: float | None = None,
    validation: float = VALIDATION,
    optimizer: str | None = None,
    epochs: int | None = None,
    device: str = "cpu",
    restitution: float | None = None,
    progress: bool = True,
    callback: Callable[[float], None] | None = None,
) -> Twin:
    """Learn a twin from data, and judge it on stretches of that data which it never saw.

    Read `twin.verdict` and `twin.reasons` before you use the twin. An unusable one is returned too,
    with a warning. So is the best twin so far, within seconds of Ctrl-C.

    Torch is needed only for "neural", "mlp", the papers' networks, `optimizer` and `device`.
    Without it, "auto" passes over the networks that need it. If it would have tried one, it warns
    and says so in `twin.reasons`. A large "state-space" model then trains several times slower.

    Args:
        data: The recordings, as from `read_log`, `collect`, `sample` or `Trajectories.from_arrays`.
        model: The kind of model, or a `System` with your own equations. "auto" tries those that
            suit the data until one leaves only noise, and keeps the one that best predicts
            held-out data. If it compared several, the last of `twin.reasons` gives their errors.

            - Mechanisms: "lagrangian" (a sparse sum of terms), "tree" (rigid links), "servo" (a
              tree whose actions are targets) and "neural" (a Lagrangian network).
            - With contact: "contact" (a Lagrangian with impacts), "bounce" (a dropped ball),
              "free-body" (a tossed body) and "walker" (a legged robot, which needs `robot`).
            - Vehicles: "multirotor", "car" and "differential-drive".
            - Any inputs and outputs: "linear" and "state-space" (a linear model beside a network),
              which both find hidden state, and "mlp".
            - The papers' networks: "shallow", "deep", "cd-lagrange", "cd-lagrange-no-touch",
              "resnet", "resnet-contact" and "vin".
        seed: Decides which stretches are held out, the first weights and the order of batches.
        robot: A URDF or MJCF file, which needs the extra `robots`. It gives a "tree" or a "servo"
            model its geometry, a first guess at its inertias and its servos' gains, and the stops
            and efforts that plans keep to. With a free base it gives a "walker".
        start: An older twin of the same system, to refine on this data without forgetting what it
            had learned. It keeps its form, unless that cannot explain the new data. Leave out
            `model` and `robot` with it.
        seconds: Return the best twin that was found in about this time. With no limit, which is the
            default, a seed repeats exactly.
        validation: The share of the data, from 0.01 to 0.5, that is held out to choose between
            models. It is taken after 15% has been set aside for the verdict.
        optimizer: How a network is trained: "adam", "lbfgs", "sgd", "cg" or "gauss-newton". The
            default depends on the model.
        epochs: How long a network is trained, in passes over the data or in tens of full-batch
            iterations. The default depends on the model.
        device: Where torch trains a network, such as "cuda". All else runs on the CPU.
        restitution: The coefficient of restitution, from 0 to 1, for the "cd-lagrange" models,
            which cannot learn it. The default is 1.
        progress: Whether to show a progress bar.
        callback: A function that is called with the current error after an epoch or an iteration.

    Returns:
        The twin, with its verdict, its held-out errors and the posterior of any parameters.

    Raises:
        ValueError: If there is too little data, or if it does not suit `model`, `robot` or `start`.
        ImportError: If an argument needs an extra that is not installed.
    """
    seconds = seconds if seconds is None else arrays.positive("seconds", seconds)
    end = time.monotonic() + (seconds or math.inf)
    if not isinstance(data, Trajectories):
        raise TypeError(
            "data must be Trajectories (see read_log and Trajectories.from_arrays), "
            f"got {type(data).__name__}"
        )
    if system := template_of(start):  # As a saved system comes from the command line.
        model, start = SYSTEM, None
    elif system := template_of(model):
        model = SYSTEM
    else:
        model = arrays.choice(
            "model", model, ["auto", *(name for name in MODELS if name != SYSTEM)]
        )
    _check_model(model, data, robot, start, restitution)
    if start is not None:
        start = checked_start(start, data)
        if robot is not None or model not in ("auto", start.card.model):
            raise ValueError(f"start is a {start.card.model!r} twin, so leave out model and robot")
        data = as_more_data(start, data)
    stated, data = (None, data) if robot is None else robot_for(robot, data)
    restitution = arrays.between("restitution", 1.0 if restitution is None else restitution, 0, 1)
    seed = arrays.count("seed", seed, 0)
    validation = arrays.between("validation", validation, 0.01, 0.5)
    optimizer = optimizer and arrays.choice("optimizer", optimizer, OPTIMISERS)
    epochs = epochs if epochs is None else arrays.count("epochs", epochs)
    _check_torch(start.card.model if start else model, optimizer, str(device))

    (data, spec), rng = examined(data), np.random.default_rng(seed)
    spec = spec_for(system, spec, data) if system else spec
    horizon = wanted_horizon(data, spec.space)
    flat = spec.coordinates and not (spec.free_base or data.origin.planar_base)
    if flat and data.contacts is None and not stated and model in ("auto", "contact"):
        data = with_found_contacts(data, spec.space)
    fitted, test, places = split(data, LIMITS.test_share, rng, horizon)
    steps, recorded, new = data.steps, (data, test, fitted), fitted
    if start:  # The verdict's stretches are all new, since `start` has seen the others.
        old = remembered(start, data, rng)
        places += [(len(data.actions) + e, 0, len(u)) for e, u in enumerate(old.actions)]
        data, fitted, steps = data + old, fitted + old, steps + start.card.steps
        recorded = (data, test, fitted) if start.card.sample else recorded  # Not its own runs.
    inner, whole = split(fitted, validation, rng, horizon), Gapped(data, places)
    models = suitable(model, fitted, spec, bool(stated))

    with progress_bar(progress) as bar, np.errstate(all="ignore"):
        report = Progress(bar, callback)
        job = Job(spec, fitted, inner.kept, inner.spans, rng, report, (whole, whole.within(inner)))
        job = replace(job, horizon=horizon, optimizer=optimizer, epochs=epochs, device=str(device))
        job = replace(job, restitution=restitution, robot=stated and stated.tree, start=start)
        job = replace(job, recorded=new, system=system, servos=stated.servos if stated else None)
        job = replace(job, walker=stated.walker if stated and spec.free_base else None)
        finish = Finish(job, data, recorded, seed, steps, stated, explains=model == "auto")
        _run(finish, models, seconds, end)
    finish.twin.warn_if_unusable()
    return finish.twin


def _check_model(
    model: str,
    data: Trajectories,
    robot: PathLike | None,
    start: Twin | None,
    restitution: float | None,
) -> None:
    """Refuse an argument that the model cannot use, and the lack of one that it needs."""
    if restitution is not None and not (model in MODELS and MODELS[model].restitution):
        raise ValueError(
            f"restitution is only for the cd-lagrange models; {model!r} learns it or has none"
        )
    takes_robot = model in (("auto", "walker") if data.free_base else ("auto", "tree", "servo"))
    if robot is not None and not takes_robot:
        raise ValueError(
            f"robot is only for the model 'tree' or 'servo', or with a free base 'walker', "
            f"not {model!r}"
        )
    if robot is not None and data.origin.planar_base:
        raise ValueError(
            "robot is for a fixed or a free base: a planar one is learned from its poses"
        )
    if model == "walker" and robot is None and start is None:
        raise ValueError("the model 'walker' needs its geometry: give robot= (--robot)")


def _check_torch(model: str, optimizer: str | None, device: str) -> None:
    """Refuse at once any argument that needs torch if that is absent, and an unusable device."""
    if model in MODELS and MODELS[model].torch:
        extras.require("torch", f"the model {model!r}")
    if optimizer:
        extras.require("torch", f"optimizer={optimizer!r}")
    if device != "cpu":
        with extras.needed_for(f"device={device!r}"):
            from neuroenvs.identification.networks.training import check_device
        check_device(device)


def _run(finish: Finish, models: dict[str, Candidate], seconds: float | None, end: float) -> None:
    """Search and check, and keep time for the checks if all is to end at a monotonic time."""
    job, status, choice = finish.job, finish.job.progress.status, None
    status.deadline = deadline = end - min(_CHECKING_SHARE * (seconds or 0), _MOST_FOR_CHECKS)
    try:
        with interruptible(seconds and deadline - time.monotonic()) as stop:
            choice = (search_onward if job.start else search)(job, models)
    finally:
        status.deadline = -math.inf  # That ends any trainer which still runs beside this thread.
    idle = {"optimizer": job.optimizer, "epochs": job.epochs, "device": job.device != "cpu"}
    if choice and not status.networks and (given := " or ".join(k for k, v in idle.items() if v)):
        warnings.warn(f"no network was trained, so {given} did not apply", stacklevel=3)
    timed_out = stop.happened and time.monotonic() >= deadline
    if choice and not stop.happened:
        with interruptible() as stop:
            replace(job.progress, status=Status()).stage("checking the twin")
            finish.check(choice)
    if stop.happened:
        finish.record(choice := choice or _best_so_far(job, timed_out), finish.data)
        with interruptible(max(_CHECKING_SECONDS, end - time.monotonic() if timed_out else 0)):
            finish.check(choice)
        finish.cut_short(seconds if timed_out else None)
    if status.lacked_torch:
        finish.without_torch()


def _best_so_far(job: Job, timed_out: bool) -> Choice:
    """Take the twin of the model that is ahead, or the older twin, or else a linear one."""
    progress = job.progress.status.fallback or job.progress.status.leader
    if progress and (twin := progress.latest):
        return Choice(twin, progress.model)
    if job.start:
        return Choice(job.start, job.start.card.model)
    if job.spec.free_base or job.data.origin.planar_base:
        late = TimeoutError("the time ended before a first twin of the moving base: raise seconds")
        raise late if timed_out else KeyboardInterrupt
    return Choice(one_step_twin(job.training, job.spec), "linear")
