"""Train the twins that ship in the package, from 5,000 steps of each true system."""

import argparse
import time
from pathlib import Path
from typing import Any

import neuroenvs
from neuroenvs.envs.assembly import NEURAL, SHIPPED, assemble, of_truth
from neuroenvs.envs.survey import survey

TWINS: dict[str, tuple[str, dict[str, Any]]] = {
    "pendulum-uniform": ("Pendulum", {"preset": "uniform"}),
    "pendulum-nonuniform": ("Pendulum", {"preset": "nonuniform"}),
    "bouncingball": ("BouncingBall", {}),
    "cradle-2": ("Cradle", {"balls": 2}),
    "cradle-5": ("Cradle", {"balls": 5}),
    "arm": ("Arm", {}),
    "block": ("Block", {}),
    "neural-pendulum-uniform": ("Pendulum", {"preset": "uniform", "twin": NEURAL}),
    "neural-pendulum-nonuniform": ("Pendulum", {"preset": "nonuniform", "twin": NEURAL}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TWINS), help=", ".join(TWINS))
    parser.add_argument("--output", type=Path, default=SHIPPED)
    options = parser.parse_args()
    for name in options.names:
        system, keywords = TWINS[name]
        model, keywords = keywords.get("twin", "auto"), of_truth(keywords)
        began = time.perf_counter()
        twin = neuroenvs.fit(survey(system, keywords, seed=1), model)
        seconds, path = time.perf_counter() - began, options.output / f"{name}.safetensors"
        twin.save(path)
        truth = assemble(system, False, keywords).dynamics
        test = (
            neuroenvs.sample(truth, seed=2)
            if system == "Pendulum"
            else survey(system, keywords, seed=2)
        )
        error = neuroenvs.strict_error(twin, test)
        print(
            f"{name}: strict error {100 * error:.2g}%, {seconds:.0f} s, {path.stat().st_size} bytes"
        )


if __name__ == "__main__":
    main()
