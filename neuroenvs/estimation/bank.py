"""A bank of Kalman filters that differ in how far they trust the twin, and share one linearisation.

A filter that falls behind in likelihood restarts from the best, as in Viterbi's algorithm. So the
bank smooths hard while the twin is right, and follows the readings within steps once it is not.
The size of the sensors' noise is learned on the way, and covariances are in units of it.

One more filter, the *monitor*, never takes the lead. It trusts the twin as far as the twin's data
did, and Page's cumulative sum of its surprises raises the alarm.
"""

import statistics
from dataclasses import dataclass

import numpy as np

from neuroenvs.arrays import Array, Flags, Integers
from neuroenvs.estimation.kalman import RATIOS, SPIKE, Kalman

MONITOR, LOOSEST = -1, -2


@dataclass(frozen=True)
class Settings:
    """Those of the tracker. Surprises are minus twice a log likelihood."""

    switch: float = 16.0  # The handicap of a filter that restarts, which it does at twice this.
    memory: int = 150  # Readings over which the sensors' noise is measured,
    warm_up: int = 2  # before the filters are compared,
    settling: int = 8  # and before any is called a spike.
    roughness: tuple[float, float] = (6.0, 30.0)
    """The variance of a change of innovation over the sensor's, with whole states or positions."""
    finest: float = 1e-5  # The least noise, of the size of a state.
    spikes: int = 2  # Surprising readings in a row that are put down to the sensor,
    wild: int = 5  # or this many if no filter can explain them. Then it starts anew.
    lost: float = 1e16  # So it does if a variance grows to this many times its first.
    slack: float = 2.0  # The mean surprise of an entry above which the alarm draws nearer,
    alarm: float = 36.0  # and the sum at which it sounds.
    hold: float = 0.5  # Seconds for which the flag stays up,
    fewest_held: int = 10  # and steps at the least.
    force_error: float = 0.005  # The share of the forces at work that the monitor lets pass,
    least_ratio: float = 0.05  # with this share of the sensors' noise,
    margin: float = 2.0  # and this many times the twin's error on its own data.
    impact: float = 1e3  # The error of a step in contact, over the sensors' noise.
    still: float = 50.0  # Of the noise. While a hold's motion is less, parameters learn nothing,
    learning: int = 4  # unless the alarm was under this many holds ago.
    walk: float = 100.0  # Steps in which parameters may move by the twin's relative error.
    disturbance: float = 0.02  # Its likely size, of the actions' reach,
    restless: float = 10.0  # and how many times as fast it walks, so that no steady error stays.
    delay: float = 0.5  # The likely size of an unknown delay in steps,
    longest_delay: int = 2  # and the largest.


SETTINGS = Settings()


class Bank(Kalman):
    """Each filter's mean is an offset from the best one's, which its caller keeps.

    Attributes:
        covariances: (K, Z, Z), of the state followed by anything else that is estimated.
        scale: The factor on all of those, which is the square of the noise over the `sensor`'s.
        rejected: How many readings in a row were not believed.
    """

    def __init__(self, first: Array, sensor: Array, roughness: float, floor: float) -> None:
        count = len(RATIOS) + 1
        self.offsets = np.zeros((count, len(first)))
        super().__init__(np.tile(np.diag(first**2), (count, 1, 1)), sensor)
        self._scores = np.zeros(count)
        self._evidence = 0.0
        self._limit = SETTINGS.lost * first.max() ** 2
        self._earlier, self._jitters = np.full(len(sensor), np.nan), np.zeros(SETTINGS.memory)
        self._roughness, self._floor, self._samples = roughness, floor, 0
        self.best, self.readings, self.rejected, self.scale = LOOSEST, 0, 0, floor

    @property
    def alarmed(self) -> bool:
        """Whether the monitor has been surprised for too long."""
        return self._evidence > SETTINGS.alarm

    def advance(self, jacobian: Array, process: Array) -> bool:
        """Move on by the state's Jacobian (n, Z) and noise (K, n, n). Say whether all are sound."""
        self.offsets[:, : len(jacobian)] = self.offsets @ jacobian.T
        self.predict(jacobian, process)
        return bool((self.covariances.diagonal(0, 1, 2)[:, : len(jacobian)] < self._limit).all())

    def correct(self, innovation: Array, least_scale: float, held: slice) -> Array:
        """The best filter's shift after a reading with NaN for gaps. Offsets are then from there.

        The `held` entries keep their values and their covariance, as in Schmidt's filter.
        """
        seen = np.isfinite(innovation).nonzero()[0]
        if not (k := len(seen)):
            return 0 * self.offsets[0]
        innovations = innovation[seen] - self.offsets[:, seen]
        found = self.correction(innovations, seen)
        sizes = np.abs(found.mahalanobis) / self.scale
        sizes[MONITOR] *= self.scale / max(self.scale, least_scale)
        if self._is_outlier(sizes / k):
            self.rejected += 1
            return 0 * self.offsets[0]
        self.offsets[:, held] = found.shift[:, held] = found.reduction[:, held, held] = 0.0
        self.offsets += found.shift
        self.covariances -= found.reduction
        self.readings, self.rejected = self.readings + 1, 0
        if self._samples < SETTINGS.warm_up:
            self._restart(np.ones(len(self._scores), bool))
        else:
            self._weigh(sizes, found.log_determinant, k)
        if self.readings > 1:
            self._gauge(innovations[LOOSEST] / self.sensor[seen], seen)
        shift = self.offsets[self.best].copy()
        self.offsets -= shift
        return shift

    def reopen(self, covariance: Array) -> None:
        """After an alarm: all restart from the best, with a covariance (Z, Z) added."""
        self._restart(np.ones(len(self._scores), bool))
        self.covariances += covariance / self.scale
        self._scores[:], self._evidence = 0.0, 0.0

    def _is_outlier(self, sizes: Array) -> bool:
        if not np.isfinite(sizes).all():
            return True
        if self._samples < SETTINGS.settling:
            return False
        lone = sizes[self.best] > SPIKE and self.rejected < SETTINGS.spikes
        return bool(lone or sizes[LOOSEST] > SPIKE**2)

    def _gauge(self, innovation: Array, seen: Integers) -> None:
        """A twin's error is smooth, so the changes of the loosest filter's innovation are noise."""
        changes, self._earlier[seen] = innovation - self._earlier[seen], innovation
        if k := np.count_nonzero(known := np.isfinite(changes)):
            median = k * (1 - 2 / (9 * k)) ** 3  # Of a chi-squared variable.
            self._jitters[self._samples % SETTINGS.memory] = (
                np.square(changes[known]).sum() / median
            )
            self._samples += 1
            usual = statistics.median(self._jitters[: self._samples].tolist()) / self._roughness
            self.scale = max(float(usual), self._floor)

    def _weigh(self, sizes: Array, volumes: Array, k: int) -> None:
        """By Student's t, as the size of the noise is not known for sure."""
        freedom = k * min(self._samples, SETTINGS.memory) / 2
        surprises = (freedom + k) * np.log1p(sizes / freedom)
        self._evidence = max(0.0, self._evidence + surprises[MONITOR] - SETTINGS.slack * k)
        self._scores += volumes + surprises
        self.best = int(self._scores[:MONITOR].argmin())
        self._scores -= self._scores[self.best]
        self._scores[MONITOR] = 0.0
        behind = self._scores > 2 * SETTINGS.switch
        behind[LOOSEST] = False  # It gauges the noise.
        if behind.any():
            self._restart(behind)
        self._scores[self._scores > 2 * SETTINGS.switch] = SETTINGS.switch

    def _restart(self, filters: Flags) -> None:
        for part in (self.offsets, self.covariances):
            part[filters] = part[self.best]
