"""Proximal policy optimisation (Schulman et al.) on short rollouts in a clone.

As in MBPO (Janner et al.), the rollouts branch from real states. In an ensemble each follows one
member, with its learned noise, so a policy cannot lean on an error that the members do not share.
"""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy.signal
import torch
from torch import Tensor

from neuroenvs.arrays import Array, spread
from neuroenvs.cloning.networks import recent_rows
from neuroenvs.cloning.settings import SETTINGS, scheduled
from neuroenvs.cloning.stack import Stack
from neuroenvs.cloning.world import World
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.models.bodies.ensemble import REWARDS
from neuroenvs.models.perceptron import Perceptron
from neuroenvs.spaces import BONUS, DISAGREEMENT, EXCESS, REWARD, TERMINATION
from neuroenvs.symbolic.tensors import Tensors, to_array
from neuroenvs.twins.card import Original
from neuroenvs.twins.policy import Policy

_WILD = 10.0  # Times the reach of the data.


class _Rollouts(NamedTuple):
    """Columns over all steps of all envs."""

    states: Tensor
    commands: Tensor
    logs: Tensor  # Of the commands' densities.
    advantages: Tensor
    returns: Tensor


def new_policy(data: Trajectories, original: Original, rng: np.random.Generator) -> Policy:
    """A policy that does nothing yet."""
    observations, actions = original.observations, original.actions
    states, m = np.concatenate(data.states), actions.projection.size
    actor, critic = (
        Perceptron.untrained(states, np.zeros((1, size)), hidden, rng)
        for size, hidden in ((m, SETTINGS.policy_layers), (1, SETTINGS.value_layers))
    )
    return Policy(
        observations, actions, actor, critic, np.full(m, SETTINGS.first_noise), 0.0, 0.0, 0.0
    )


def worst_return(data: Trajectories, discount: float) -> float:
    """Less than the return from any step, if an unfinished episode goes on as it has so far."""
    found = []
    for rewards, ends in zip(data.rewards or [], data.terminations or [], strict=True):
        later = np.append(0 if ends[-1] else rewards.mean() / (1 - discount), rewards[::-1])
        found.append(scipy.signal.lfilter([1], [1, -discount], later))
    returns = np.concatenate(found)
    return float(returns.min() - SETTINGS.worse * (abs(returns.min()) + np.ptp(returns)))


class Imagination:
    """Trains a policy and its value further, in a model that may change between the calls.

    An `outsider` trains as a user's learner would: in the clone's own env, from its starts.

    Attributes:
        curious: Whether it was last trained to get far from the data, as no state pays yet.
    """

    curious = False

    def __init__(
        self, policy: Policy, model: World, rng: np.random.Generator, outsider: bool = False
    ) -> None:
        self._outsider, self._from_starts = outsider, outsider or model.lasts
        self._policy, self._model, self._rng = policy, model, rng
        self._actor, self._critic = (
            Stack([n], model.device) for n in (policy.actor, policy.critic)
        )
        self._logs = model.tensor(np.log(policy.deviation)).requires_grad_()
        self._groups = [[*self._actor.trained, self._logs], [*self._critic.trained]]
        self._optimiser = torch.optim.Adam(chain(*self._groups), fused=True)
        self._generator = torch.Generator(model.device).manual_seed(int(rng.integers(2**63)))
        self._bounds = {"bounds": model.tensor(policy.actions.limits.ravel())}
        self._surprise, self._least = policy.surprise, np.log(SETTINGS.least_noise[-1][1])

    @property
    def policy(self) -> Policy:
        """The policy as it is now."""
        (actor,), (critic,) = self._actor.networks(), self._critic.networks()
        deviation = to_array(self._logs.exp()[:, 0])
        return replace(
            self._policy, actor=actor, critic=critic, deviation=deviation, surprise=self._surprise
        )

    def take(self, data: Trajectories, starts: Array, time_limit: int | None) -> None:
        """Make these the real states that rollouts branch from."""
        (states, actions, _), ended = data.transitions(), np.concatenate(data.terminations or [])
        self._ends, self._usual = ended.any(), float(np.median(np.concatenate(data.rewards or [])))
        longest = max(SETTINGS.limit_share * (time_limit or np.inf), 2)
        usual = (
            SETTINGS.outsiders_discount if self._outsider else SETTINGS.discounts[bool(self._ends)]
        )
        discount = min(usual, 1 - 1 / longest)
        self._policy = replace(self._policy, discount=discount, worst=worst_return(data, discount))
        self._real, self._firsts = self._model.tensor(states), self._model.tensor(starts)
        self._lifetime = max(SETTINGS.lifetime, SETTINGS.seconds / data.dt * self._from_starts)
        self._taken = self._model.tensor(actions)
        for stack in (self._actor, self._critic):
            stack.scale_inputs(states.mean(axis=0), spread(states))
        self._states = self._fresh()

    def imitate(self, data: Trajectories) -> None:
        """Begin with the data's own actions, and with as much noise as they have about that."""
        (states, actions, _), (low, high) = data.transitions(), self._policy.actions.limits
        commands = (2 * actions - low - high) / np.where(high > low, high - low, 1)
        x, wanted = self._model.tensor(states), self._model.tensor(commands)
        for _ in range(SETTINGS.imitation):
            rows = self._rng.integers(len(states), size=SETTINGS.minibatch)
            errors = (self._actor(x[:, rows])[0] - wanted[:, rows]).square()
            self._descend(errors.mean(), 1.0)
        with torch.no_grad():
            self._logs[:] = errors.mean(1, keepdim=True).sqrt().log().clamp(self._least, 0)

    def train(self, rates: Array, progress: float) -> None:
        """One iteration at each of these shares of the usual rate, at a share of the whole run."""
        self._least = np.log(scheduled(SETTINGS.least_noise, progress))
        self.curious = progress < SETTINGS.bold and not self._has_aim()
        for rate in rates:
            found = self._rollouts(progress)
            self._critic.scale_outputs(found.returns.mean(1), found.returns.std(1) + 1e-6)
            rows, sizes = torch.cat(found).T.contiguous(), [len(part) for part in found]
            for _ in range(SETTINGS.epochs):
                order = torch.from_numpy(self._rng.permutation(len(rows)))
                for batch in rows[order].split(SETTINGS.minibatch):
                    self._descend(self._loss(_Rollouts(*batch.T.split(sizes))), rate)

    @torch.no_grad()
    def score(self) -> float:
        """Its mean return over two lifetimes from where its rollouts start, with no noise."""
        x = self._fresh()
        total = 0.0
        going = torch.ones(SETTINGS.envs, dtype=torch.bool, device=self._model.device)
        for _ in range(round(2 * self._lifetime)):
            commands = self._actor(x[: len(self._real)])[0]
            out = self._model.step(
                x, self._policy.control.action(Tensors(), self._bounds, commands)
            )
            total += out[REWARD, going].sum().item()
            x, going = out[: len(x)], going & (out[TERMINATION] <= 0)
        return total / SETTINGS.envs

    def _has_aim(self) -> bool:
        """Whether any state seems better than another, as none does before a sparse reward."""
        if self._ends:
            return True
        x, u = self._real, self._taken
        own, others = (self._model.step(states, u)[REWARD] for states in (x, x.flip(1)))
        return bool((own - others).std() > SETTINGS.flat * own.std())

    def _earned(self, out: Tensor, progress: float) -> Tensor:
        """The reward that the policy learns from, which is the clone's own in the end."""
        if self.curious:
            x = out[: len(self._real)]
            return ((x - self._actor.centre[0]) / self._actor.spread[0]).square().mean(0).sqrt()
        greed = scheduled(SETTINGS.greed, progress) if self._ends else 1.0
        bonus = (out[TERMINATION] > 0) * out[BONUS]
        return self._usual + greed * (out[REWARD] - self._usual) + bonus

    def _lost(self, x: Tensor, stays: Tensor) -> Tensor:
        """While there are real steps left to find out, leaving neither pays nor costs."""
        values = torch.zeros_like(x[0])
        values[~stays] = self._critic(x[:, ~stays]).view(-1)
        return values

    def _fresh(self) -> Tensor:
        size, rng = SETTINGS.envs, self._rng
        count = size if self._from_starts else int(SETTINGS.first_states * size)
        firsts = self._firsts[:, rng.integers(self._firsts.shape[1], size=count)]
        rows = recent_rows(self._real.shape[1], size - firsts.shape[1], rng)
        states = torch.cat([firsts, self._real[:, rows]], 1)
        return torch.nn.functional.pad(states, (0, 0, 0, self._model.spec.latent))

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._model.device)

    @torch.no_grad()
    def _rollouts(self, progress: float) -> _Rollouts:
        policy, size, steps, n = self._policy, SETTINGS.envs, SETTINGS.rollout, len(self._real)
        again = self._model.tensor(self._rng.random((size, 1))) < steps / self._lifetime
        x = torch.where(again, self._fresh(), self._states)
        noise = self._normal(steps, len(self._logs), size)
        draws = self._normal(steps, n + REWARDS + 1, size)
        states, commands, rewards, going = [x[:n]], [], [], []
        for t in range(steps):
            commands.append(self._actor(x[:n])[0] + self._logs.exp() * noise[t])
            u = policy.control.action(Tensors(), self._bounds, commands[-1])
            out = self._model.step(x, u, None if self._outsider else SETTINGS.roughness * draws[t])
            stays, ends = torch.maximum(out[DISAGREEMENT], out[EXCESS]) <= 1, out[TERMINATION] > 0
            if self._model.lasts and progress < SETTINGS.bold:
                stays = out[EXCESS] < _WILD  # Real steps will show any stop or ending out there.
            lost = self._lost(x[:n], stays) if progress < SETTINGS.bold else policy.worst
            rewards.append(torch.where(stays, self._earned(out, progress), lost))
            going.append(stays & ~ends)
            x = torch.where(going[-1], out[: len(x)], self._fresh())
            states.append(x[:n])
        self._states, values = x, self._critic(torch.cat(states, 1)).view(steps + 1, size)
        discounts = policy.discount * torch.stack(going)
        advantages = torch.stack(rewards) + discounts * values[1:] - values[:-1]
        self._surprise = advantages.abs().median().item()
        for t in reversed(range(steps - 1)):
            advantages[t] += SETTINGS.trace * discounts[t] * advantages[t + 1]
        return _Rollouts(
            torch.cat(states[:-1], 1),
            torch.cat(commands, 1),
            (-noise.square() / 2 - self._logs).sum(1).view(1, -1),
            ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).view(1, -1),
            (advantages + values[:-1]).view(1, -1),
        )

    def _loss(self, batch: _Rollouts) -> Tensor:
        means, critic = self._actor.unscaled(batch.states)[0], self._critic
        logs = (-((batch.commands - means) / self._logs.exp()).square() / 2 - self._logs).sum(0)
        ratios = (logs - batch.logs).clamp(max=5).exp()
        near = ratios.clamp(1 - SETTINGS.clip, 1 + SETTINGS.clip)
        gain = torch.minimum(ratios * batch.advantages, near * batch.advantages).mean()
        miss = (
            critic.unscaled(batch.states)
            - (batch.returns - critic.output_centre) / critic.output_spread
        )
        loose = (means.abs() - SETTINGS.loosest).relu().square().mean()
        return miss.square().mean() + loose / 10 - gain - SETTINGS.entropy * self._logs.sum()

    def _descend(self, loss: Tensor, rate: float) -> None:
        self._optimiser.zero_grad()
        loss.backward()
        for group in self._groups:
            torch.nn.utils.clip_grad_norm_(group, 1.0)
        self._optimiser.param_groups[0]["lr"] = rate * SETTINGS.policy_rate
        self._optimiser.step()
        with torch.no_grad():
            self._logs.clamp_(self._least, 0)
