"""`fit`: from a data set to a twin."""

import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from neuroenvs import arrays
from neuroenvs.data.splits import Span, split
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.mechanics.tree import Tree
from neuroenvs.spaces import Spec
from neuroenvs.storage import PathLike
from neuroenvs.training.errors import action_error
from neuroenvs.training.job import Job, NoFitError
from neuroenvs.training.models import MODELS, examined, suitable
from neuroenvs.training.optimisers import OPTIMISERS
from neuroenvs.training.progress import Progress, progress_bar
from neuroenvs.training.record import card_for
from neuroenvs.training.settings import SETTINGS
from neuroenvs.training.walls import with_found_contacts
from neuroenvs.trust.limits import LIMITS
from neuroenvs.trust.trial import Trial, wanted_horizon, whole
from neuroenvs.trust.verdict import with_verdict
from neuroenvs.twins.twin import Twin

_RIVALS = {
    "tree": (LIMITS.no_rival, LIMITS.rival_gain),
    "lagrangian": (LIMITS.negligible, LIMITS.rival_gain),
}
"""Past which error of the other mechanism each is tried, and the factor by which it must win."""


def fit(
    data: Trajectories,
    model: str = "auto",
    seed: int = 0,
    *,
    robot: PathLike | None = None,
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
    the best twin so far after Ctrl-C.

    Args:
        data: What to learn from.
        model: "auto" is "contact" for data with contact flags or visible impacts, the better of
            "lagrangian" and "tree" for other positions and velocities, and "mlp" for the rest.
            If one fails, it tries the next. docs/twins.md lists the others.
        seed: Decides which stretches are held out, the first weights and the order of batches.
        robot: A URDF or MJCF file, with the geometry of a "tree" and a guess at its inertias.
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
    tree = None if robot is None else _robot(robot, data)
    model = model if tree is None else "tree"
    restitution = arrays.between("restitution", 1.0 if restitution is None else restitution, 0, 1)
    seed = arrays.count("seed", seed, 0)
    validation = arrays.between("validation", validation, 0.01, 0.5)
    optimizer = optimizer and arrays.choice("optimizer", optimizer, OPTIMISERS)
    epochs = epochs if epochs is None else arrays.count("epochs", epochs)
    _check_device(device)

    if tree is not None:  # The file knows which joints turn.
        data = replace(data, angles=tuple(np.flatnonzero(~np.array(tree.slides)).tolist()))
    (data, spec), rng = examined(data), np.random.default_rng(seed)
    horizon = wanted_horizon(data, spec.space)
    if spec.coordinates and data.contacts is None and model in ("auto", "contact"):
        data = with_found_contacts(data, spec.space)
    fitted, test = split(data, LIMITS.test_share, rng, horizon)
    training, spans = split(fitted, validation, rng, horizon)
    models = suitable(model, fitted, spec)

    with progress_bar(progress) as bar, np.errstate(all="ignore"):
        parts, report = (fitted, training, fitted.stretches(spans)), Progress(bar, callback)
        job = Job(spec, *parts, rng, report, optimizer, epochs, str(device), restitution, tree)
        twin, name, interrupted = _best(job, models, spans, horizon)
        idle = {"optimizer": optimizer, "epochs": epochs, "device": device != "cpu"}
        if not report.networks and (given := " or ".join(k for k, v in idle.items() if v)):
            warnings.warn(f"no network was trained, so {given} did not apply", stacklevel=2)
        report.stage("checking the twin")
        twin = replace(twin, card=card_for(twin, job, data, name, seed))
        if interrupted:
            warnings.warn("the fit was interrupted, so this is the best twin so far", stacklevel=2)
            twin.card.errors["interrupted"] = True
        twin = with_verdict(twin, data, test, fitted)
    twin.warn_if_unusable()
    return twin


def _best(
    job: Job, models: dict[str, Spec], spans: list[Span], horizon: int
) -> tuple[Twin, str, bool]:
    """The best of the models that were worth trying, with its name.

    Also whether the search was interrupted.
    """
    best, least = None, np.full(2, np.inf)
    try:
        for name, spec in models.items():
            rival = "tree" in models and name in _RIVALS
            enough, gain = _RIVALS[name] if rival else (LIMITS.next_model, LIMITS.next_gain)
            if least.min() <= enough:
                continue
            train = pkgutil.resolve_name(MODELS[name].trainer)
            try:
                twin, validated = train(replace(job, spec=spec, optional=len(models) > 1))
            except NoFitError:
                if len(models) == 1:
                    raise
                continue
            except ValueError as error:
                if len(models) == 1 or not spec.pairs:
                    raise
                warnings.warn(f"no contact model could be fitted: {error}", stacklevel=3)
                continue
            # An upright arm cannot be predicted far, however right its tree is.
            forces = action_error(validated, job.validation) if name == "tree" and not best else 1
            if len(models) == 1 or forces < LIMITS.right_forces:
                return twin, name, False
            # A few odd rows must not decide, so validation and the whole data have to agree.
            unseen = Trial.of(validated, job.data, spans, horizon, validated.card.noise)
            seen = Trial.of(twin, job.data, whole(job.data), horizon, twin.card.noise)
            shares = np.array([unseen.worst, seen.usual_shares.max(initial=0, where=seen.primary)])
            if best is None or (shares < least * [gain, 1]).all():
                best, least = (twin, name), shares
    except KeyboardInterrupt:
        if best is None and job.progress.best is None:
            raise
        return *(best or (job.progress.best, name)), True  # type: ignore[return-value]
    assert best is not None
    return *best, False


def _robot(path: PathLike, data: Trajectories) -> Tree:
    """The file's tree, with a joint for each position."""
    from neuroenvs.robots.columns import matched
    from neuroenvs.robots.read import read_robot

    n, m = data.states[0].shape[1] // 2, data.actions[0].shape[1]
    names = data.origin.states and data.origin.states[:n]
    tree, columns = matched(read_robot(path), names, data.origin.actions, n, m)
    if names and columns != sorted(columns):
        order = ",".join(names[column] for column in columns)
        raise ValueError(f"the positions must be in the order of {path}, from base to tip: {order}")
    return tree


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"device {device!r} cannot be used: {str(error).splitlines()[0]}"
        ) from None
