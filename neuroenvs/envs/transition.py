"""An env's whole step as one program: any reset, the action, the dynamics, and what they show.

Each copy has a column of a `memory`, whose rows the `Recipe` names. The columns are padded to whole
batches, so that all the lanes load and store a row at once.
"""

import functools
from dataclasses import dataclass

import casadi
import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.symbolic.equation import Equation, Layout, Parameters, size_of, unpack
from neuroenvs.symbolic.graph import Number, both, clip, column, where
from neuroenvs.symbolic.program import Batch, Program
from neuroenvs.symbolic.variables import Variable
from neuroenvs.tasks.task import Judge
from neuroenvs.tasks.view import View

NORMALS = 2**17
"""Noise is read from a table of so many normal numbers. Each episode draws where it starts in that,
and an odd stride. Calling every copy's generator at every step would take longer than the step."""
OWN = "own "
"""Begins the name in memory of each of the dynamics' arrays that differ from copy to copy."""


@functools.cache
def normals() -> Array:
    """The table of normal numbers, scaled to a mean of 0 and a variance of 1."""
    values = np.random.default_rng(0).standard_normal(NORMALS)
    return (values - values.mean()) / values.std()


@dataclass(frozen=True)
class Recipe:
    """All that decides the program. Envs that differ only in numbers share it.

    Attributes:
        equation: That of the step, or None if a plant takes it. It may take normal draws after the
            actions.
        parameters: With `settings` and `memory`, the layout of that argument.
        view: What the sensors show, if they do not show the judge's own observation.
        noisy: Whether they add noise.
        goals: Whether observations begin with the state and the target, and effort is free.
        shown: The type of an observation's entries.
        pooled: Whether a copy that restarts takes its memory from a pool, or already has it.
    """

    equation: Equation | None
    judge: Judge
    parameters: Layout
    settings: Layout
    memory: Layout
    view: View | None
    noisy: bool
    goals: bool
    shown: str
    pooled: bool

    @property
    def draws(self) -> int:
        """The normal numbers in a step."""
        if self.noisy and self.view:
            return self.view.seen
        return self.equation.spec.actions - self.judge.spec.actions if self.equation else 0

    @property
    def size(self) -> int:
        """The length of an observation."""
        own = self.view.size if self.view else self.judge.size
        return own + 2 * self.judge.spec.bare * self.goals

    @functools.cached_property
    def numbers(self) -> tuple[str, ...]:
        """The names of the rows of a step's numbers."""
        return "reward", *self.judge.numbers

    @functools.cached_property
    def flags(self) -> tuple[str, ...]:
        """The names of the rows of a step's flags. A row for each contact pair follows."""
        own = "out_of_distribution", "diverged", *["not_finite"] * self.pooled
        return "terminated", "truncated", *self.judge.flags, *own


def transition(code: Program, recipe: Recipe) -> None:
    """Restart the copies that are `starting`, step the others, and show them all.

    The `mode` is whether to step at all, whether to use any pool, and then the share of the
    batches. `ended` (P,) is set for each copy that steps, and cleared for each that restarts. It
    may be `starting` itself.
    """
    spec, rows = recipe.judge.spec, size_of(recipe.memory)
    p, settings = (
        unpack(code.argument(size_of(layout)), layout)
        for layout in (recipe.parameters, recipe.settings)
    )
    memory, ended = code.argument(rows, "P"), code.argument("P", dtype="bool")
    table = code.argument(NORMALS) if recipe.draws else None
    if recipe.pooled:
        pool, cursors = code.argument("E", rows), code.argument(2, "P")
    mode, starting = code.argument(4), code.argument("P", dtype="bool")
    actions = code.argument("B", spec.actions)
    observations = code.argument("B", recipe.size, dtype=recipe.shown)
    numbers = code.argument(len(recipe.numbers), "P")
    flags = code.argument(len(recipe.flags) + spec.pairs, "P", dtype="bool")

    given, shown = code.array(spec.actions), code.array(recipe.size)
    for batch in code.batches(actions.shape[0], mode.view(slice(2, None))):
        fresh = batch.column(starting).value
        if recipe.pooled:
            _restart(code, fresh * mode[1], batch.column(memory), pool, batch.column(cursors))
        own = unpack(batch.column(memory), recipe.memory)
        live = where(fresh, 0, mode[0] * own["begun"].value)
        for row in batch:
            given.value = actions[row]
        draws = _drawn(code, batch, recipe.draws, table, own, live + fresh)
        faults = code.array(2, value=0)
        with code.when(live):
            faults.value = _advance(code, recipe, p, settings, own, given.value, draws, live)
        lost, unsound = faults[0], faults[1]

        outputs, target = own["outputs"].value, own["target"].value
        outcome = recipe.judge(settings, outputs, own["action"].value * (not recipe.goals), target)
        seen = _sensed(recipe, settings, own, draws, fresh, live) if recipe.view else outcome[0]
        shown.value = column(*[outputs[: spec.bare], target] * recipe.goals, seen)
        for row in batch:
            observations[row] = shown.value

        late = own["steps"].value >= settings["limit"].value
        ends = both(live, outcome.terminated), both(live, outcome.truncated + lost + unsound + late)
        x, domain = outputs[: spec.states], settings["domain"]
        outside = casadi.sum1(both(domain[0] <= x, x <= domain[1])) < spec.states
        others = (
            outside,
            lost,
            *[unsound] * recipe.pooled,
            own["outputs"][spec.states : spec.states + spec.pairs] > 0.5,
        )
        batch.column(numbers).value = column(where(live, outcome.reward, 0), *outcome.numbers)
        batch.column(flags).value = column(*ends, *outcome.flags, *others)
        waits = batch.column(ended)
        waits.value = where(live, casadi.fmax(*ends), where(fresh, 0, waits.value))


def _restart(code: Program, fresh: Number, own: Variable, pool: Variable, cursor: Variable) -> None:
    """Take an episode from the pool, and move on in that by an odd stride. There is one lane."""
    with code.when(fresh):
        episode = code.index(cursor[0])
        for k in code.range(own.shape[0]):
            own[k] = pool[episode, k]
        cursor[0] = code.number(divmod(episode + code.index(cursor[1]), pool.shape[0])[1])


def _drawn(
    code: Program, batch: Batch, count: int, table: Variable | None, own: Parameters, used: Number
) -> Number:
    """The next normal numbers of each copy, which goes on in the table only if they are `used`."""
    if table is None:
        return column()
    draws, following = code.array(count), code.array()
    place, stride = own["noise"].view(0), own["noise"].view(1)
    for _ in batch:
        first, step = code.index(place.value), code.index(stride.value)
        for k in code.range(count):
            draws[k] = table[divmod(first + step * k, NORMALS)[1]]
        following.value = code.number(divmod(first + step * count, NORMALS)[1])
    place.value = where(used, following.value, place.value)
    return draws.value


def _advance(
    code: Program,
    recipe: Recipe,
    p: Parameters,
    settings: Parameters,
    own: Parameters,
    given: Number,
    draws: Number,
    live: Number,
) -> Number:
    """Step the `live` lanes. Returns whether each diverged, and whether its action was not finite.

    After either, the last sound state stays.
    """
    spec, limits, outputs = recipe.judge.spec, settings["limits"], own["outputs"]
    unsound = casadi.sum1(casadi.fabs(given) < np.inf) < spec.actions
    action = where(unsound, 0, clip(given, limits[0], limits[1]) * settings["scales"].value)
    own["action"].value = where(live, action, own["action"].value)
    own["acting"].value = _delayed(code, own, live) if "queue" in own else own["action"].value
    x = code.array(spec.outputs)
    if equation := recipe.equation:
        x[: spec.states] = outputs[: spec.states]
        u = column(own["acting"].value, *[draws] * (not recipe.noisy))
        each = {name: own.get(OWN + name, shared) for name, shared in p.items()}
        equation.advance(code, x, code.array(u.numel(), value=u), each)
    else:
        x.value = own["estimate"].value
    lost = casadi.sum1(casadi.fabs(x[: spec.states]) <= settings["largest"].value) < spec.states
    kept = column(outputs[: spec.states], np.zeros(spec.signals))
    outputs.value = where(both(live, lost + unsound == 0), x.value, kept)
    own["steps"].value += live
    return column(both(live, lost), both(live, unsound))


def _delayed(code: Program, own: Parameters, live: Number) -> Number:
    """Put the new action first in the queue, and give the one that acts now."""
    queue, acting = own["queue"], code.array(*own["action"].shape, value=own["action"].value)
    carried = code.array(*acting.shape, value=acting.value)
    for k in code.range(queue.shape[0]):
        old = queue[k]
        acting.value = where(own["delay"].value == code.number(k) + 1, old, acting.value)
        queue[k] = where(live, carried.value, old)
        carried.value = old
    return acting.value


def _sensed(
    recipe: Recipe,
    settings: Parameters,
    own: Parameters,
    draws: Number,
    fresh: Number,
    live: Number,
) -> Number:
    """The sensors' observation. They take a new reading of each copy that has changed."""
    view, noise = recipe.view, settings["noise"]
    assert view
    reading = own["outputs" if recipe.equation else "sensed"][: view.seen]
    if recipe.noisy:
        reading, step, origin = reading + noise[0] * draws, noise[1], noise[2]
        rounded = origin + step * casadi.floor((reading - origin) / step + 0.5)
        reading = where(step > 0, rounded, reading)
    before, action, target, old = (own[k].value for k in ("reading", "action", "target", "shown"))
    shown = view.observation(settings["view"].value, reading, before, action, target, old, fresh)
    own["reading"].value = where(live + fresh, reading, before)
    own["shown"].value = where(live + fresh, shown, old)
    return own["shown"].value


def judged(code: Program, judge: Judge, layout: Layout, targets: int) -> None:
    """(settings, outputs, actions, targets, observations, rewards), with a row for each step."""
    settings = unpack(code.argument(size_of(layout)), layout)
    given = [code.argument("B", size) for size in (judge.spec.outputs, judge.spec.actions, targets)]
    results = [code.argument("B", judge.size), code.argument("B")]
    code.map(lambda *own: judge(settings, *(each.value for each in own))[:2], given, results)
