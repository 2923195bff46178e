"""Every constant of cloning. One set serves all envs."""

from dataclasses import dataclass

import numpy as np

Schedule = tuple[tuple[float, float], ...]
"""Values at some shares of the run, with straight lines between."""


def scheduled(knots: Schedule, progress: float) -> float:
    """The value at a share of the run."""
    return float(np.interp(progress, *np.transpose(knots)))


@dataclass(frozen=True)
class Settings:
    """Work is counted for each real step, so a small budget is also quick."""

    # The loop.
    random_share: float = 0.1  # Of the budget, before the first round.
    round_steps: int = 400  # Real steps between rounds of learning, at most,
    fewest_rounds: int = 8  # unless there would be fewer rounds than this.
    least_work: int = 500  # In steps, however small the budget,
    most_work: int = 20_000  # and however large a data set.
    last_round: int = 4  # How many rounds' work the first and the last one do,
    last_share: float = 0.25  # or this share of all the rounds', if that is less.
    flat: float = 0.1  # Of the rewards' spread. While states explain less, it seeks new states.
    longest_episode: Schedule = ((0.5, 125), (1.0, 500))
    """In real steps, by the share of the run, since a body that has fallen teaches little."""
    longest_search: int = 1000  # The same, while it seeks new states or the time limit.
    recent: int = 1000  # The steps whose return the progress bar shows.
    recency: float = 2.0  # Rows are drawn by their place in the data, to this power less one.
    trial: tuple[float, int] = (0.1, 1000)  # The share of the steps that try each policy, at most.
    saving: float = 30.0  # Seconds between checkpoints.

    # The challengers, which are new policies that are trained in the clone as a user's would be.
    challenge: float = 0.03  # The iterations of one, for each real step,
    most_challenge: int = 10_000  # of no more than so many.
    outsiders_discount: float = 0.99  # As most libraries have it.
    challenged: float = 0.7  # The share of the run at which one takes some rounds' real steps,
    challenged_rounds: int = 2  # so that the clone learns where such a policy goes.

    # Physics.
    survey_share: float = 0.25  # Of the budget, before the first round, if it may be a walker.
    survey_seconds: tuple[float, float] = (0.03, 0.5)  # Of an episode, which begins with a fall.
    explained: float = 0.1  # Of a usual change, which a walker may miss in half the steps.
    growth: float = 1.3  # The factor on the data, after which it is fitted again,
    surprise: float = 10.0  # or on the usual miss, in the steps since the last fit.
    fitted_rows: int = 1200  # Drawn for a fit,
    worst_rows: int = 200  # beside those that it misses most.
    unseen_endings: float = 0.03  # Of the range of heights or pitches, past which one may lie.
    unseen_ceiling: float = 1.0  # The same upwards, where a gait goes and an ending seldom lies.
    unseen_stops: float = 0.15  # The same for a joint's positions, and its stop.
    deviation: float = 1.48  # Of normal noise, over its median size.

    # The ensemble.
    members: int = 4
    widths: tuple[int, int] = (64, 128)  # Of its three layers, for few inputs and for many.
    few_inputs: int = 9
    updates: float = 1.5  # For each real step.
    batch: int = 256
    ending_rows: int = 16  # In a batch, if there are any.
    rate: float = 2e-3
    decay: float = 0.05  # Of the weights, as AdamW has it.
    averaging: float = 0.99  # The weights in use are a running mean.
    least_spread: float = 1e-3  # Of an output's own.
    certain: float = 12.0  # The logit of an ending, or minus that, where it never varied.
    wall_share: float = 0.2  # Of the endings, which a wall must explain unless walls explain all.
    tolerance: tuple[float, float, float] = (0.99, 2.5, 0.1)
    """The members part past a quantile of their disagreement on the data, times a factor, or at
    least past this share of the outputs' spread."""
    margin: float = 0.3  # Of the data's range, past which a state has left it.

    # The policy and its value, by proximal policy optimisation in imagination.
    policy_layers: tuple[int, ...] = (96, 96)
    value_layers: tuple[int, ...] = (128, 128)
    imitation: int = 300  # Updates that copy the first data's actions.
    iterations: float = 0.09  # For each real step.
    envs: int = 512
    rollout: int = 16  # Steps of each env in an iteration.
    lifetime: int = 80  # The mean steps before an env starts again, from a real state.
    seconds: float = 4.0  # The same, at least, for one that starts only where episodes do.
    first_noise: float = 0.5  # On a command, before any imitation.
    first_states: float = 0.1  # The share of those that are the starts of episodes.
    discounts: tuple[float, float] = (0.98, 0.998)  # The second if episodes can end, for good.
    limit_share: float = 0.5  # Of the time limit, which 1 / (1 − discount) does not pass.
    greed: Schedule = ((0.4, 0.1), (0.8, 1.0))
    """Where episodes can end, the policy first learns when they should, or it may settle for a dash
    to an early end. So rewards count by this share of their distance from the median, which rises
    with the share of the run."""
    bold: float = 0.9  # Of the run. Until then, leaving what the clone knows is how it finds out.
    roughness: float = 1.2  # On the learned spread, since real errors have heavier tails.
    trace: float = 0.9  # The λ of generalised advantage estimation.
    epochs: int = 2
    minibatch: int = 1024
    clip: float = 0.2
    policy_rate: float = 1e-3
    entropy: float = 0.003
    least_noise: Schedule = ((0.1, 0.4), (0.6, 0.2))
    """On a command, by the share of the run. A policy that is sure too soon keeps a poor gait."""
    loosest: float = 1.1  # Commands past this are pulled back.
    worse: float = 0.1  # Of the returns' size and range, by which leaving is worse than any.


SETTINGS = Settings()
