"""The shipped twins, and fits to exact samples of pendulums."""

from collections.abc import Iterator
from functools import partial

import neuroenvs
from benchmarks.measures import coverage, fitted
from harness.records import Row
from harness.trial import Trial
from neuroenvs import Trajectories, Twin
from neuroenvs.envs.assembly import of_truth
from neuroenvs.envs.survey import survey
from neuroenvs.physics.pendulum import Pendulum
from retrain import TWINS
from tests.cases import PRESETS, dynamics, random_chain
from tests.reference import MujocoChain

AIR = {"stiffness": 3.0, "viscosity": 0.05, "wind": 5.0}
DENSITIES = {"in air": 1.2, "in dense air": 30.0}


def shipped(trial: Trial) -> Iterator[Row]:
    for name, (system, keywords) in [*TWINS.items()][: trial.size(None, 1)]:
        twin, keywords = dynamics(f"Neuro{system}-v0", **keywords), of_truth(keywords)
        truth = dynamics(f"True{system}-v0", **keywords)
        episodes = survey(system, keywords, trial.size(20_000, 200), trial.seed)
        test = neuroenvs.sample(truth, seed=trial.seed) if system == "Pendulum" else episodes
        yield {"twin": name} | _scores(twin, test, episodes) | {"verdict": twin.verdict}
    for preset in PRESETS:
        truth = Pendulum.build(preset)
        test = MujocoChain(truth, 100).sample(trial.size(2000, 10), seed=trial.seed)
        error = 100 * neuroenvs.strict_error(truth, test)
        yield {"twin": f"the true {preset} pendulum, against MuJoCo", "strict error, %": error}


def samples(trial: Trial, fit: str) -> Row:
    chain, model = fit.split(", ")
    if chain in DENSITIES:  # MuJoCo sizes a body for drag by its inertia, so these are rods.
        draw = MujocoChain(Pendulum.build("nonuniform"), **AIR, density=DENSITIES[chain]).sample
    else:
        truth = random_chain(trial.seed) if chain == "random chain" else Pendulum.build(chain)
        draw = partial(neuroenvs.sample, truth)
    data, test = (draw(trial.size(5000, 500), seed=trial.seed + k) for k in (0, 1))
    twin, costs = fitted(trial, data, model)
    return _scores(twin, test, test) | costs


def _scores(twin: Twin, test: Trajectories, covered: Trajectories) -> Row:
    return {
        "strict error, %": 100 * neuroenvs.strict_error(twin, test),
        "90% bound covers, %": coverage(twin, covered),
    }
