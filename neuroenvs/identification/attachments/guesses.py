"""Twins to try: with one more element, or with other delays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from neuroenvs.arrays import Array, spread, thinned
from neuroenvs.data.trajectories import Trajectories
from neuroenvs.data.windows import MEMORY
from neuroenvs.models.element import Actuator, Element, Site, element_kinds
from neuroenvs.models.mechanism import Flow, joint_inertias
from neuroenvs.twins.twin import Twin

_POSES = 16  # Over which a joint's inertia is averaged.


def first_guesses(twin: Twin[Flow], kind: type[Element], data: Trajectories) -> Iterator[Twin]:
    """The twin with an element of this kind, for each place and each of its own guesses.

    A subclass of another kind is only tried in the place of one of those, from its constants.
    A fit that hidden state has misled has delays and other forces in its place, which go out.
    """
    states, actions, _ = data.transitions()
    if kind.__base__ in element_kinds():
        return _extended(twin, kind, actions)
    if issubclass(kind, Actuator):
        return _at_actions(twin, kind, actions)
    return _at_joints(twin, kind, states, actions)


def _extended(twin: Twin[Flow], kind: type[Element], actions: Array) -> Iterator[Twin]:
    for k, old in enumerate(twin.elements):
        if type(old) is kind.__base__:
            site = Site(old.entry, actions[:, old.entry % twin.spec.actions], twin.dt, old.joint)
            new, (known, centres, spreads) = next(kind.guesses(site)), old.unpacked(old[old.name])
            new = new.given(spreads, centres, **vars(new.known) | vars(known))
            yield twin.with_attached([*twin.attached[:k], new, *twin.attached[k + 1 :]])


def _at_actions(twin: Twin[Flow], kind: type[Actuator], actions: Array) -> Iterator[Twin]:
    """Actions that share a delay get the same kind of actuator together."""
    for channel in _plain_channels(twin):
        channel = [j for j in channel if np.ptp(actions[:, j])]
        if delays := _delays(twin, channel):
            delay = delays[0] // 2  # A lag passes for the rest of a delay.
            prompt, first = _gathered(twin, channel, delay), delay * twin.spec.actions
            sites = (Site(first + j, actions[:, j], twin.dt) for j in channel)
            for added in zip(*map(kind.guesses, sites), strict=True):
                yield prompt.with_attached([*prompt.attached, *added])


def _at_joints(
    twin: Twin[Flow], kind: type[Element], states: Array, actions: Array
) -> Iterator[Twin]:
    n, sizes = twin.spec.coordinates, spread(states)
    masses = joint_inertias(twin, thinned(states, _POSES))
    if "gain" in kind.constants:  # It may be what delays the actions.
        for channel in _plain_channels(twin):
            twin = _gathered(twin, channel, min(_delays(twin, channel), default=0) // 2)
    for joint in set(range(n)) - {each.joint for each in twin.elements if type(each) is kind}:
        own = {p: twin.vector[p.place] for p in twin.candidates if p.joint == joint}
        gains = {p: value for p, value in own.items() if p.kind == "gain"}
        motor = max(gains, key=lambda p: (abs(gains[p]), p.entry == joint), default=None)
        replaced = {"gain": [motor] if motor else [], "dry": [p for p in own if p.kind == "dry"]}
        entry, mass = motor.entry if motor else 0, masses[joint]
        site = Site(
            entry,
            actions[:, entry % twin.spec.actions] if motor else np.zeros(1),
            twin.dt,
            joint,
            mass,
            *sizes[[joint, n + joint]],
            **{name: sum(own[p] for p in found) for name, found in replaced.items()},
        )
        for element in kind.guesses(site):
            # The body was fitted to the whole inertia, so its forces grow with any that is added.
            factor = 1 + getattr(element.known, "inertia", 0.0) / mass
            values = {p: factor * value for p, value in own.items() if p.optional or p in gains}
            values |= dict.fromkeys(replaced.get(element.replaces, []), 0.0)
            changed = twin.with_vector([p.place for p in values], [*values.values()])
            yield changed.with_attached([*twin.attached, element])


def delayed(twin: Twin[Flow], channel: Sequence[int], steps: int) -> Twin | None:
    """The twin in which some actions act so many steps later, if they can."""
    m = twin.spec.actions

    def later(entry: int) -> int:
        return entry + steps * m * (entry % m in channel)

    moved = [later(entry) for entry in _entries(twin) if entry % m in channel]
    if not moved or min(moved) < 0 or max(moved) >= (MEMORY + 1) * m:
        return None
    elements = [each.reading(later(each.entry)) if each.reads else each for each in twin.elements]
    return trimmed(replace(twin, body=twin.body.retimed(twin.spec, later), attached=(*elements,)))


def at_one_delay(twin: Twin[Flow], channel: Sequence[int]) -> Iterator[Twin]:
    """If some actions act after several delays, the twins in which they act after just one."""
    if len(delays := sorted(set(_delays(twin, channel)))) > 1:
        tried = {delays[0], (delays[0] + delays[-1]) // 2}
        yield from (trimmed(_gathered(twin, channel, delay)) for delay in sorted(tried))


def trimmed(twin: Twin[Flow]) -> Twin:
    """The twin without what has no effect, and with just the past actions that it needs."""
    elements = [each if each.reads else each.reading(0) for each in twin.elements]
    spec, m = twin.spec, max(1, twin.spec.actions)
    past = spec.space.past if twin.networks else max(_entries(twin), default=0) // m * m
    spec = replace(
        spec, states=spec.bare + past + spec.latent, past=0 if spec.coordinates else past
    )
    return replace(twin, spec=spec, body=twin.body.trimmed(), attached=(*elements, *twin.networks))


def _entries(twin: Twin[Flow]) -> list[int]:
    return twin.body.entries(twin.spec) + [each.entry for each in twin.elements if each.reads]


def _plain_channels(twin: Twin[Flow]) -> list[list[int]]:
    """Those that have no actuator yet."""
    taken = {each.entry % twin.spec.actions for each in twin.elements if isinstance(each, Actuator)}
    return [channel for channel in twin.body.channels(twin.spec) if taken.isdisjoint(channel)]


def _delays(twin: Twin[Flow], channel: Sequence[int]) -> list[int]:
    m = twin.spec.actions
    return sorted(entry // m for entry in _entries(twin) if entry % m in channel)


def _gathered(twin: Twin[Flow], channel: Sequence[int], delay: int) -> Twin:
    """The twin with the whole effect of some actions at one delay."""
    m = twin.spec.actions
    moved = twin.body.retimed(twin.spec, lambda e: delay * m + e % m if e % m in channel else e)
    elements = (
        each.reading(delay * m + each.entry % m)
        if each.reads and each.entry % m in channel
        else each
        for each in twin.elements
    )
    return replace(twin, body=moved, attached=(*elements, *twin.networks))
