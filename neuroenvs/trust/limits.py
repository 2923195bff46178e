"""Every threshold of the verdict. The systems of the benchmark `verdicts` guided them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """A *share* is an entry's RMS error over its RMS motion, both at the end of the horizon."""

    # The windows.
    test_share: float = 0.15  # Of the data, which only the verdict sees.
    fewest_horizons: float = 3.0  # That the held-out rows must span,
    fewest_if_exact: float = 1.5  # or where the error is negligible,
    fewest_steps: int = 30  # and the fewest of those rows.

    # The errors.
    good: float = 0.12  # The largest share of a position, or of an entry that is not mechanical.
    good_velocity: float = 0.3
    good_short: float = 0.03  # Where episodes are much shorter than the horizon.
    good_with_noise: float = 0.22  # If what exceeds `good` comes from noise in the start.
    good_reward: float = 0.3  # Of a clone's reward, over its spread.
    unusable: float = 0.5  # For the typical entry,
    useless: float = 0.7  # or for any one.
    negligible: float = 0.03  # A twin with a smaller share loses to no rival.
    arx_order: int = 8

    # The checks.
    falls_differ: float = 0.1  # The share by which posterior draws of a tree may differ in a fall.
    saturated: float = 0.02  # The share of rows at an entry's very highest or lowest value,
    plateaus: int = 2  # in at least this many plateaus that begin at speed.
    independent: float = 0.1  # Of an action's spread, which nothing else may explain,
    effect: float = 0.05  # The share by which that part of it must move the system,
    margin: float = 2.0  # and the multiple of the twin's error.
    feedback_lags: int = 3
    delay_matters: float = 0.25  # The share by which a delay may change the motion.
    folds_differ: float = 0.1  # The share by which the halves' coefficients may part.
    explained: float = 0.5  # Of the errors' variance, which the actions may explain,
    explained_share: float = 0.07  # unless that part is a smaller share than this.
    free_horizons: int = 10  # The length of a free run,
    blow_up: float = 10.0  # which may not pass the data's speeds by this factor,
    energy_gain: float = 1.5  # nor go past them and grow by this one.
    settling: float = 0.5  # Of its range, by which an idle output may settle outside the data.
    coverage: tuple[float, float] = (0.85, 0.95)  # Of the 90% bound.
    outside: float = 0.1  # The share of states outside the training range that is worth a word.

    # Clones, whose shares are of the change in one step.
    return_gap: float = 0.25  # Between a promised and a real return, over the smaller of the two.
    kept: float = 0.85  # Of a new policy's gain over random actions, on the original,
    least_gain: float = 0.1  # where the gain counts as at least this much of its return.
    alike: float = 0.5  # Of the error, by which two alike steps' predictions may differ,
    fewest_alike: int = 30  # and the fewest such pairs that show the original's own noise.
    good_clone: float = 0.25
    unusable_clone: float = 1.5  # The likeliest outcome of a random step may miss by √2.
    clone_memory: int = 2  # The steps before, from which an error is predicted,
    rows_per_unknown: int = 4  # if there are this many rows.
    markov: float = 0.6  # The share of the error that must be left after that.
    wrong_endings: tuple[int, float] = (3, 0.4)  # A number, and a share of all.
    fewest_clone_steps: int = 400  # Held out.

    # Free bodies, whose shares are of mean errors and mean motions.
    good_toss: float = 0.3
    near_ground: float = 0.05  # Of the body's size.
    same_side: float = 0.5  # In rad, between a direction and one that was down.
    sides_seen: float = 0.6  # The share of the directions that must have been.

    # The horizon that a twin holds for.
    holds_within: float = 0.1  # Of each entry's motion, plus the sensor's noise,
    holds_odds: float = 0.9  # from this share of the starts.


LIMITS = Limits()
