"""Write a file of each kind in the current format version, with what it must always give.

Run it as `python -m scripts.store_formats`. A file that is there is never written again.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import neuroenvs
from neuroenvs.arrays import thinned
from neuroenvs.data import examples
from neuroenvs.envs.survey import survey
from neuroenvs.models.forces.drag import Drag
from neuroenvs.models.forces.network import ForceNetwork
from neuroenvs.physics.pendulum import Pendulum
from neuroenvs.storage import FORMAT_VERSION
from neuroenvs.twins.twin import Twin
from tests import hidden_plants
from tests.arms import ServoArm
from tests.cases import FORMATS
from tests.quadrupeds import Quadruped
from tests.robots import robot
from tests.tosses import Solid, drops
from tests.vehicles import Car, Multirotor

FOLDER = FORMATS / str(FORMAT_VERSION)


def with_every_part(twin: Twin, rng: np.random.Generator) -> Twin:
    """A one-link twin with random drag and a random force network."""
    rows = rng.normal(size=(9, 3)), rng.normal(size=(9, 1))
    network = ForceNetwork.untrained(*rows, [4], rng, angles=(0,))
    network["network.weights1"][:] = rng.normal(size=(1, 4))
    weights = {"drag.weights": rng.normal(0, 0.3, (4, 3)), "drag.linear": np.full(2, 0.1)}
    return twin.with_attached([Drag(1, ((1,),), 2, values=weights), network])


def with_file(data: neuroenvs.Trajectories, xml: str) -> Twin:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "robot.xml")).write_text(xml)
        return neuroenvs.fit(data, robot=path)


def rate(x: Any, u: Any, p: Any) -> dict[str, Any]:
    return {"q": x.v, "v": u.u - p.w * np.sin(x.q) - x.v}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    tanks = replace(hidden_plants.cascaded_tanks(np.random.default_rng(0)), steps=1100)
    motor = replace(hidden_plants.lagging_motor(np.random.default_rng(0)), steps=2000)
    rng, ball = np.random.default_rng(0), survey("BouncingBall", {}, 1000)
    link = neuroenvs.sample(Pendulum.build(mass=[1]), 1500)
    paths = [Path(examples.__file__).with_name(f"run{run}.csv") for run in (1, 2)]
    arm, dog = robot("arm", 100, 7, dry=False), Quadruped(400, joints=1)
    fits = {
        "log": lambda: neuroenvs.fit(
            neuroenvs.read_log(paths, ["q1", "q2"], actions=["tau1", "tau2"])
        ),
        "forces": lambda: with_every_part(neuroenvs.fit(link), rng),
        "contact": lambda: neuroenvs.fit(ball),
        "deep": lambda: neuroenvs.fit(link, "deep", epochs=5),
        "cd-lagrange": lambda: neuroenvs.fit(ball, "cd-lagrange", epochs=3, restitution=0.7),
        "clone": lambda: neuroenvs.clone("Pendulum-v1", steps=500),
        "physics-clone": lambda: neuroenvs.clone("Hopper-v5", steps=3000),
        "tree": lambda: neuroenvs.fit(robot("leg", 0, 2).log(8), "tree"),
        "neural": lambda: neuroenvs.fit(link, "neural", epochs=1),
        "hidden": lambda: neuroenvs.fit(motor.data(rng), "lagrangian"),
        "state-space": lambda: neuroenvs.fit(tanks.data(rng), "state-space", epochs=1),
        "free-body": lambda: neuroenvs.fit(Solid.random(rng).tosses(16, rng, 50)),
        "bounce": lambda: neuroenvs.fit(neuroenvs.read_log(drops(rng)[0], "z", angles=[])),
        "arm": lambda: with_file(arm.log(20), arm.xml),
        "walker": lambda: with_file(dog.log(20, rng), dog.xml()),
        "servo": lambda: neuroenvs.fit(ServoArm(rng).log(15, rng), "servo"),
        "multirotor": lambda: neuroenvs.fit(Multirotor(rng).log(15, rng)),
        "car": lambda: neuroenvs.fit(Car.random(rng).log(15, rng)),
        "system": lambda: neuroenvs.fit(
            link, neuroenvs.System(rate, ["q", "v"], ["u"], dt=0.05, parameters={"w": 5.0})
        ),
    }
    for name, fit in fits.items():
        if (FOLDER / f"{name}.json").exists():
            continue
        twin = fit()
        rows = twin.card.starts if twin.policy else twin.card.probes[:, : twin.spec.bare]
        x = twin.spec.complete(thinned(rows, 10))
        u = rng.uniform(*twin.card.action_range, (10, twin.spec.actions))
        outputs, bounds = twin.outputs(x, u[:, None])[:, 0], twin.uncertainty(x, u)
        twin.save(FOLDER / f"{name}.safetensors")
        store(name, model=twin.card.model, x=x, u=u, outputs=outputs, uncertainty=bounds)

    if (FOLDER / "data.json").exists():
        return
    data = ball.stretches([(0, 0, 20), (1, 0, 5)])
    data = replace(
        data, rewards=[u[:, 0] for u in data.actions], terminations=[c[:, 0] for c in data.contacts]
    )
    data.save(FOLDER / "data.safetensors")
    store(
        "data",
        **{
            name: getattr(data, name)
            for name in ("states", "actions", "contacts", "rewards", "terminations")
        },
    )


def store(name: str, **expected: object) -> None:
    (FOLDER / f"{name}.json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")


if __name__ == "__main__":
    main()
