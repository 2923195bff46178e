"""What recording a motion would tell of a twin's parameters, by their Fisher information."""

from typing import NamedTuple

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.estimation.adaptation import Adaptable
from neuroenvs.twins.twin import Twin

WINDOW = 50
"""The steps of a prediction, in a fit and in use."""

_NOISE = 1e-3  # Of an entry's range, for a twin of exact data.
_SUREST = 1e-12  # The least share of its prior variance that a parameter is left with.


class Offer(NamedTuple):
    """Some windows' Fisher information, and the curvature of their predictions' squared error."""

    information: Array
    risk: Array


class Information:
    """The precision that the twin's posterior and the offers taken give, in units of the prior."""

    def __init__(self, twin: Twin) -> None:
        self._twin, self._adaptable = twin, Adaptable(twin, twin.variations())
        spectrum, axes = np.linalg.eigh(self._adaptable.prior)
        self._root, card, spec = axes * np.sqrt(np.abs(spectrum)), twin.card, twin.spec
        noise = _NOISE * np.ptp(card.state_range, axis=0) + 1e-12
        noise = noise if card.noise is None or spec.lands else card.noise
        self._noise = noise[: spec.space.positions.stop or spec.bare]
        self._held, self._risk = np.eye(len(axes)), np.zeros_like(axes)
        if card.posterior:
            names = {parameter.place: parameter.name for parameter in twin.declared}
            own = card.posterior.root_of([names[place] for place in self._adaptable.places])
            own = np.linalg.pinv(self._root) @ own
            spectrum, axes = np.linalg.eigh(own @ own.T)
            self._held = axes / spectrum.clip(_SUREST, 1) @ axes.T

    def offer(self, starts: Array, actions: Array) -> Offer:
        """For windows (W, L, m) whose positions are recorded, and whose starts are unknown too."""
        spec, places = self._twin.spec, self._adaptable.places
        if not len(places):
            return Offer(self._risk, self._risk)
        directions = np.r_[spec.space.unknown, spec.states + spec.actions + places]
        jacobians = self._twin.sensitivities(starts, actions, directions)[:, :, : len(self._noise)]
        jacobians = np.nan_to_num(jacobians / self._noise[:, None], posinf=0, neginf=0)
        rows = jacobians.reshape(len(starts), -1, len(directions))
        by_start, own = rows[..., : -len(places)], rows[..., -len(places) :] @ self._root
        told = np.concatenate(own - by_start @ (np.linalg.pinv(by_start) @ own))
        ends = np.concatenate(own[:, -len(self._noise) :])
        return Offer(told.T @ told, ends.T @ ends)

    def take(self, offers: list[Offer]) -> int:
        """Choose the one that leaves the least variance, over all the motion offered so far."""
        self._risk = self._risk + sum(offer.risk for offer in offers)
        left = [np.trace(np.linalg.solve(self._held + o.information, self._risk)) for o in offers]
        self._held += offers[choice := int(np.argmin(left))].information
        return choice
