"""Training the ensemble, a little further after each addition to the data."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from neuroenvs.arrays import Array, Flags, Integers, spread, thinned
from neuroenvs.cloning import geometry
from neuroenvs.cloning.settings import SETTINGS
from neuroenvs.cloning.stack import Stack
from neuroenvs.cloning.world import World
from neuroenvs.data.coding import Coding
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.models.bodies.ensemble import REWARDS, SIGNALS, Ensemble
from neuroenvs.models.perceptron import Perceptron
from neuroenvs.spaces import DISAGREEMENT, Spec
from neuroenvs.symbolic.tensors import Tensors, to_array

_ROUNDING = 1e-6  # Of an entry's size. Smaller changes are none.
_CHECKED_ROWS = 8192
_NUDGE = 0.1  # A draw that shows the spread, and changes no choice or whole number.
_FACTORS = 0.5, 10.0  # By which held-out steps may change the spread.


def recent_rows(count: int, shape: Any, rng: np.random.Generator) -> Integers:
    """Random rows, and more of the later ones, which are nearer to what the policy does now."""
    return np.asarray(count * rng.random(shape) ** (1 / SETTINGS.recency), np.int64)


class Networks(World):
    """The ensemble in torch.

    Attributes:
        mean: The running mean of the members' weights, which is what is used.
        tables: The other parameters of the `form`.
    """

    form: Ensemble
    tables: dict[str, Array]

    def __init__(self, members: Sequence[Perceptron], observations: Coding, device: str) -> None:
        self.observations, self.device, self._stack = observations, device, Stack(members, device)
        self.mean = copy.deepcopy(self._stack).requires_grad_(False)
        self._optimiser = torch.optim.AdamW(
            self._stack.parameters(), weight_decay=SETTINGS.decay, fused=True
        )

    def take(self, data: Trajectories) -> None:
        (before, actions, after), states = data.transitions(), np.concatenate(data.states)
        rewards, ended = np.concatenate(data.rewards or []), np.concatenate(data.terminations or [])
        (walls, walled), n = geometry.walls(after, ended), before.shape[1]
        inputs, targets = np.hstack([before, actions]), np.c_[after - before, rewards, rewards]
        known = np.column_stack([np.ones_like(before, bool), ~ended, ended])
        seen = np.ma.masked_array(targets, ~known)
        centres, sizes = seen.mean(axis=0).filled(rewards.mean()), seen.std(axis=0).filled(0)
        sizes[sizes <= _ROUNDING * np.append(np.abs(states).max(axis=0), np.abs(centres[n:]))] = 0
        self._rescale(inputs, centres, sizes, ended[~walled])

        scales = np.where(sizes > 0, sizes, 1.0)
        rows = inputs, (targets - centres) / scales, known * (sizes > 0), np.c_[ended, ~walled]
        self._rows = self.tensor(np.hstack(rows)).T.contiguous()
        self._parts = [part.shape[1] for part in rows]
        self._endings = np.flatnonzero(ended & (~walled | (sizes[-1] > 0)))

        projection = replace(self.observations.projection, circles=geometry.circles(states))
        spec = Spec(n, actions.shape[1], data.dt, signals=SIGNALS)
        self.spec, self.form = spec, Ensemble(self._stack.form, len(self.mean.centre), projection)
        self.tables = {"scales": scales, "noise": (sizes > 0).astype(float), "walls": walls}
        for a, b in projection.choices:
            self.tables["noise"][a:b] *= np.sqrt(2)  # One entry's gain is another's loss.
        self.tables |= geometry.extent(states, SETTINGS.margin) | {"tolerance": np.ones(1)}
        self.tables |= dict(zip(("low", "high"), self.observations.limits, strict=True))
        self._set_tolerance()

    def _rescale(self, inputs: Array, centres: Array, sizes: Array, ended: Flags) -> None:
        """An output that never varies stays at its value, and so do odds that walls explain."""
        varied, certain = ended.any() and not ended.all(), SETTINGS.certain
        logit = certain if ended.all() else -certain / 2 if varied else -certain
        logarithms = np.log(np.where(sizes > 0, sizes, _ROUNDING))
        for stack in (self._stack, self.mean):
            stack.scale_inputs(inputs.mean(axis=0), spread(inputs)).scale_outputs(
                np.r_[centres, logarithms, logit], np.r_[sizes, sizes > 0, varied * certain / 2]
            )

    def train(self, rates: Array, rng: np.random.Generator) -> None:
        """One update at each of these shares of the usual rate. Each member has its own batches."""
        shape, k = (self.form.count, SETTINGS.batch), self._parts[1]
        for rate in rates:
            picks = recent_rows(len(self._rows), shape, rng)
            if len(self._endings):
                picks[:, : SETTINGS.ending_rows] = rng.choice(
                    self._endings, (shape[0], SETTINGS.ending_rows)
                )
            inputs, targets, known, flags = self._rows[torch.from_numpy(picks)].mT.split(
                self._parts, 1
            )
            means, logs, logits = self._stack.unscaled(inputs).split(k, 1)
            spreads = logs.clamp(max=2).exp() + SETTINGS.least_spread
            # The β-NLL of Seitzer et al., so that noisy rows are not given up.
            terms = ((means - targets) / spreads).square() / 2 + spreads.log()
            loss = (terms * spreads.detach() * known).mean()
            if self.mean.output_spread[0, -1]:
                logits = self.mean.output_centre[:, -1:] + self.mean.output_spread[:, -1:] * logits
                loss += binary_cross_entropy_with_logits(logits, *flags.split(1, 1)) / 4
            self._optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._stack.trained, 1.0, foreach=True)
            self._optimiser.param_groups[0]["lr"] = rate * SETTINGS.rate
            self._optimiser.step()
            with torch.no_grad():
                torch._foreach_lerp_(
                    [*self.mean.trained], [*self._stack.trained], 1 - SETTINGS.averaging
                )
        self._set_tolerance()

    def _set_tolerance(self) -> None:
        self._values = {name: self.tensor(table) for name, table in self.tables.items()}
        self._values["tolerance"][:], n = 1.0, self.spec.states
        inputs = self._rows[thinned(np.arange(len(self._rows)), _CHECKED_ROWS), : self._parts[0]].T
        quantile, factor, least = SETTINGS.tolerance
        usual = self.step(inputs[:n], inputs[n:])[DISAGREEMENT].quantile(quantile).item()
        self._values["tolerance"][:] = tolerance = max(factor * usual, least)
        self.tables["tolerance"] = np.array([tolerance])

    def step(self, x: Tensor, u: Tensor, draws: Tensor | None = None) -> Tensor:
        """With `draws`, the rows follow the members in turn."""
        found, rows = self.mean(torch.cat([x, u])), torch.arange(x.shape[1])
        chosen = None if draws is None else found[rows % len(found), :, rows].T
        return self.form.combined(Tensors(), self._values, x, found.unbind(), draws, chosen)

    def body(self, unseen: Trajectories) -> Ensemble:
        """The members' own spread is that of the steps that they were fitted to, and too small."""
        (before, actions, after), n = unseen.transitions(), self.spec.states
        x, u, noise = self.tensor(before), self.tensor(actions), self.tables["noise"].copy()
        found = self.mean(torch.cat([x, u])).unbind()
        ones = self.tensor(np.ones((len(after), n + REWARDS + 1)))
        mean, drawn = (
            to_array(self.form.combined(Tensors(), self._values, x, found, draws)[:n]).T
            for draws in (None, _NUDGE * ones)
        )
        errors, spreads = (np.sqrt(np.square(mean - each).mean(axis=0)) for each in (after, drawn))
        noise[:n] *= np.divide(_NUDGE * errors, spreads, out=np.ones(n), where=spreads > 0).clip(
            *_FACTORS
        )
        return self.form.with_members(self.mean.networks()).changed(
            **self.tables | {"noise": noise}
        )


def new_members(data: Trajectories, rng: np.random.Generator) -> list[Perceptron]:
    """Members that know nothing yet."""
    inputs = np.hstack(data.transitions()[:2])
    outputs = np.zeros((1, 2 * (data.states[0].shape[1] + REWARDS) + 1))
    hidden = (SETTINGS.widths[inputs.shape[1] > SETTINGS.few_inputs],) * 3
    return [Perceptron.untrained(inputs, outputs, hidden, rng) for _ in range(SETTINGS.members)]
