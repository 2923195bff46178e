"""What an older twin learned from, so that refining it on new data does not forget that."""

from dataclasses import replace

import numpy as np

from neuroenvs.data.trajectories import Trajectories
from neuroenvs.identification.models import MODELS
from neuroenvs.models.bodies.tree import Tree
from neuroenvs.twins.twin import Twin

_SAME_DT = 1e-3  # The share by which the steps of new data may differ from its own.
_RUNS = 32, 100, 5  # Their number, their steps, and those for which an action is held.
_REACH, _TREE_REACH = (0.5, 1.0), 0.2
"""How far the runs' actions go, in turns, from those that held the machine towards random ones.
A tree needs no wide cover, and is only sure of motion like that which it saw."""


def checked_start(start: object, data: Trajectories) -> Twin:
    """The argument, which must be a twin from `fit` of the same system as the data."""
    if not isinstance(start, Twin):
        raise TypeError(f"start must be a twin, as from `neuroenvs.load`, got {start!r}")
    if start.card.original or start.card.model not in MODELS:
        raise ValueError("start must be a twin from `fit`: a clone goes on with `clone(start=…)`")
    spec, (n, m) = start.spec, (data.states[0].shape[1], data.actions[0].shape[1])
    if (n, m, data.free_base) != (spec.bare, spec.actions, spec.free_base):
        raise ValueError(
            f"start has {spec.bare} states and {spec.actions} actions with free_base="
            f"{spec.free_base}, and the data has {n} and {m} with free_base={data.free_base}"
        )
    if not np.isclose(data.dt, spec.dt, rtol=_SAME_DT, atol=0):
        raise ValueError(
            f"start steps by {spec.dt:g} s and the data by {data.dt:g} s: read it with that dt"
        )
    if clash := start.card.origin.clash(data.origin):
        raise ValueError(f"start and the data have {clash}")
    return start


def as_more_data(start: Twin, data: Trajectories) -> Trajectories:
    """Give new data the twin's step and angles, and what the twin knows of the columns.

    Plain arrays have no names. The refined twin keeps the old ones, and can still read such logs.
    """
    old = start.card.origin
    new = data.origin.joined(old)
    new = replace(
        new,
        states=new.states or old.states,
        actions=new.actions or old.actions,
        log=new.log or old.log,
    )
    data = replace(data, dt=start.dt, angles=start.spec.angles, rewards=None, terminations=None)
    return data.with_origin(**vars(new))


def remembered(start: Twin, data: Trajectories, rng: np.random.Generator) -> Trajectories:
    """The twin's own runs, or the sample that its file holds, in a form that joins the new data."""
    old = start.card.sample or _rehearsed(start, rng)
    flags = old.contacts or [np.zeros((len(u), 0), bool) for u in old.actions]
    if data.contacts and data.contacts[0].shape[1] != flags[0].shape[1]:
        raise ValueError(
            f"start has {flags[0].shape[1]} contact pairs, and the data {data.contacts[0].shape[1]}"
        )
    return replace(data, states=old.states, actions=old.actions, contacts=data.contacts and flags)


def _rehearsed(twin: Twin, rng: np.random.Generator) -> Trajectories:
    """Runs under random actions, as far as they stay in the twin's domain, with its noise."""
    spec, card, (count, length, hold) = twin.spec, twin.card, _RUNS
    low, high = card.action_range
    draws = rng.uniform(low, high, (count, length // hold, spec.actions))
    starts = rng.choice(card.starts, count)
    if card.probes is not None and not twin.levels:  # Those would stand for other levels.
        starts, held = np.split(
            np.resize(card.probes, (count, card.probes.shape[1])), [spec.bare], 1
        )
        reach = np.resize(_TREE_REACH if isinstance(twin.body, Tree) else _REACH, (count, 1, 1))
        draws = held[:, None] + reach * (draws - held[:, None])
    actions = draws.repeat(hold, axis=1)
    outputs = twin.outputs(spec.complete(starts, actions[:, 0]), actions)
    states = np.concatenate([starts[:, None], outputs[..., : spec.bare]], axis=1)
    if card.noise is not None and not spec.free_base:
        states += card.noise * rng.normal(size=states.shape)
    lost = twin.outside(np.concatenate(outputs)[:, : spec.states]).reshape(count, length)
    ends = (~lost & np.isfinite(outputs).all(axis=2)).cumprod(axis=1).sum(axis=1)
    flags = [spec.contacts(run) for run in outputs] if spec.pairs else None
    runs = Trajectories([*states], [*actions], spec.dt, spec.angles, flags)
    return runs.stretches((e, 0, max(1, end)) for e, end in enumerate(ends))
