"""Compiles the kernels of some envs, which pytest's workers would otherwise each do at once."""

import sys

import numpy as np

from neuroenvs.agents import plan
from tests.cases import CASES

for name in sys.argv[1:]:
    env = CASES[name].make().unwrapped
    env.reset(seed=0)
    env.step(np.zeros(env.action_space.shape))
    plan(env.dynamics, env.state, env.state + 1, 2, 1, method="ilqr", restarts=0)
