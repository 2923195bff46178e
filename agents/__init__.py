"""Planners, and a model-predictive agent, over any `Dynamics`."""

from neuroenvs.agents.mpc import MPCAgent
from neuroenvs.agents.planning import Plan, plan
from neuroenvs.tasks.cost import Cost

__all__ = ["Cost", "MPCAgent", "Plan", "plan"]
