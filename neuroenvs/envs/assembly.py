"""From the keywords of `gym.make` to a `Setup`, with the right twin in it."""

import inspect
import json
import os
import pkgutil
import shlex
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from neuroenvs.dynamics import Dynamics
from neuroenvs.envs.options import NAMES, Options
from neuroenvs.envs.own import own_twin
from neuroenvs.envs.registration import SYSTEMS
from neuroenvs.envs.setup import Setup
from neuroenvs.models.bodies.free_body import FreeBody
from neuroenvs.render.body import BodyScene
from neuroenvs.tasks.target import TargetTask
from neuroenvs.twins import clones, weights
from neuroenvs.twins.file import load
from neuroenvs.twins.system import System
from neuroenvs.twins.twin import Twin

SHIPPED = Path(weights.__file__).parent
NEURAL = "neural"
"""The `twin` that means the shipped neural mechanism, and the start of its file's name."""


def _builder(system: str) -> Any:
    return pkgutil.resolve_name(SYSTEMS[system]) if system in SYSTEMS else own_twin


def keywords_of(system: str) -> list[str]:
    """The keywords that set a system's physics and task."""
    return [*inspect.signature(_builder(system)).parameters, *NAMES]


def assemble(system: str, learned: bool, keywords: dict[str, Any]) -> Setup:
    """The parts of the env `{Neuro or True}{system}-v0`."""
    known = [*keywords_of(system), "render_mode", *["twin"] * learned]
    if unknown := sorted(set(keywords) - set(known)):
        # Python's own wording, which TorchRL looks for when it tries keywords of its own.
        raise TypeError(
            f"unexpected keyword argument {unknown[0]!r}; "
            f"this env takes {', '.join(sorted(set(known)))}"
        )
    options = Options.taken(keywords := dict(keywords))
    if options.plant is not None:
        options = _for_a_plant(options)
    setup = _of_system(system, learned, keywords, options.goal_conditioned)
    twin = setup.dynamics
    if isinstance(twin, Twin) and twin.card.original:
        return _for_a_clone(setup, twin, options)
    return replace(setup, options=options)


def _for_a_plant(options: Options) -> Options:
    given = {
        "delay": options.delays.stop > 1,
        "noise": options.noisy,
        "randomize": options.randomize,
    }
    if names := " and ".join(name for name, value in given.items() if value):
        warnings.warn(f"a plant is what it is, so {names} did not apply", stacklevel=2)
    return replace(options, delay=0, noise=False, randomize=False, starts=None)


def _for_a_clone(setup: Setup, twin: Twin, options: Options) -> Setup:
    if options.reshaped or options.plant is not None or not isinstance(options.noise, bool):
        raise ValueError(
            "a clone keeps its original's observations, so it takes no observe, history, "
            "goal_conditioned or plant, and noise is True or False"
        )
    if options.noise and not twin.policy:
        raise ValueError(f"noise needs a clone with a learned spread, and this is {twin.contents}")
    noisy = clones.noisy(twin) if options.noise else None
    return replace(setup, noisy=noisy, options=replace(options, noise=False))


def _of_system(system: str, learned: bool, keywords: dict[str, Any], goals: bool) -> Setup:
    if goals and keywords.get("target") is None:
        keywords["target"] = "random"
    source = keywords.pop("twin", None)
    source = source.twin if isinstance(source, System) else source
    if source is not None and not isinstance(source, Twin | str | os.PathLike):
        raise TypeError(f"twin must be the path of a saved twin, or a twin, got {source!r}")
    neural = source == NEURAL
    source = None if neural else source
    twin = source if source is None or isinstance(source, Twin) else load(source)
    if twin is not None:
        twin.warn_if_unusable()
    if system not in SYSTEMS:
        if twin is None:
            raise ValueError(
                "NeuroTwin-v0 needs twin=path, a file from `neuroenvs fit` or `neuroenvs clone`"
            )
        return own_twin(twin, **keywords)

    setup: Setup = _builder(system)(**keywords)
    if not learned:
        return setup
    if twin is None:
        twin = _shipped(system, setup.dynamics, keywords, neural)
    elif reason := mismatch(twin, system, setup.dynamics):
        name = "the twin" if source is twin else f"twin {source}"
        raise ValueError(f"{name} was made for another system: {reason}")
    assert isinstance(setup.task, TargetTask)
    return with_shape_of(
        twin, replace(setup, dynamics=twin, task=replace(setup.task, spec=twin.spec))
    )


def with_shape_of(twin: Dynamics, setup: Setup) -> Setup:
    """The setup whose picture also has a twin's learned shape, if both are of a free body."""
    if isinstance(body := getattr(twin, "body", None), FreeBody) and isinstance(
        setup.scene, BodyScene
    ):
        return replace(setup, scene=replace(setup.scene, learned=body))
    return setup


def of_truth(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a twin's env that the true one takes too."""
    return {name: value for name, value in keywords.items() if name != "twin"}


def physics(truth: Any) -> dict[str, Any]:
    """A true system's parameters, as keywords of `gym.make`."""
    parameters = asdict(truth)
    parameters["dt"] = parameters.pop("period")
    return {name: list(v) if isinstance(v, tuple) else v for name, v in parameters.items()}


def mismatch(twin: Twin, system: str, truth: Dynamics) -> str:
    """Why the twin is not one of this system, or nothing if it may be."""
    origin = twin.card.origin
    if origin.system not in (None, system):
        return f"it is a twin of a {origin.system}, not a {system}"
    found = {"state size": twin.spec.bare, "number of actions": twin.spec.actions, "dt": twin.dt}
    wanted = dict(zip(found, (truth.spec.bare, truth.spec.actions, truth.dt), strict=True))
    if twin.spec.signals:
        found["number of contacts"] = twin.spec.signals
        wanted["number of contacts"] = truth.spec.signals
    wanted |= physics(truth)
    for name, value in (found | origin.physics).items():
        same = value == wanted[name] or (
            not isinstance(value, str) and np.allclose(value, wanted[name], 1e-6, 0)
        )
        if not same:
            return f"its {name} is {value}, and this env's is {wanted[name]}"
    return ""


def _shipped(system: str, truth: Dynamics, keywords: dict[str, Any], neural: bool) -> Twin:
    prefix = f"{NEURAL}-" * neural + system.lower()
    if not (paths := sorted(SHIPPED.glob(f"{prefix}*.safetensors"))):
        raise ValueError(f"twin={NEURAL!r} is not shipped for Neuro{system}-v0: leave twin out")
    for path in paths:
        if not mismatch(twin := load(path), system, truth):
            return twin
    values = {
        k: json.dumps(np.asarray(v).tolist(), separators=(",", ":"))
        for k, v in keywords.items()
        if k != "target"
    }
    settings = "".join(
        f" --set {shlex.quote(f'{k}={v}'.replace(chr(34), ''))}" for k, v in values.items()
    )
    settings += f" --model {NEURAL}" * neural
    raise ValueError(
        "no shipped twin was trained for these parameters. Train one with "
        f"`neuroenvs fit --env True{system}-v0{settings} -o twin.safetensors`, "
        "and pass twin='twin.safetensors'"
    )
