"""What a MuJoCo model's actuators bring to a tree: motors, servos and transmissions."""

from typing import Any

import mujoco
import numpy as np

from neuroenvs.arrays import Array, unbounded
from neuroenvs.models.bodies.tree import PER_COUPLING
from neuroenvs.robots.elements import UNLIMITED

_ON_JOINTS = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)


def ranges(limited: Any, ends: Array) -> Array:
    """Rows of lows and highs (2, ·), which are infinite where there is no limit."""
    given = np.asarray(limited, bool) & (np.abs(ends.T) < UNLIMITED)
    return np.where(given, ends.T, unbounded(len(ends)))


def tendon_joints(model: Any, tendon: int) -> dict[int, float]:
    """The joints of a fixed tendon, with their coefficients."""
    wraps = range(first := model.tendon_adr[tendon], first + model.tendon_num[tendon])
    own = (w for w in wraps if model.wrap_type[w] == int(mujoco.mjtWrap.mjWRAP_JOINT))
    return {int(model.wrap_objid[w]): float(model.wrap_prm[w]) for w in own if model.wrap_prm[w]}


def driven_tendons(model: Any) -> set[int]:
    """The fixed tendons that an actuator pulls, which are transmissions."""
    own = model.actuator_trnid[model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON), 0]
    return {tendon for tendon in own.tolist() if tendon_joints(model, tendon)}


class Drives:
    """Adds the actuators to a tree's `values` and `efforts`. With none, every joint has a motor.

    Attributes:
        motors: With `couplings`, as in a `Tree`.
        servos: With `commands`, as in a `Robot`.
    """

    def __init__(
        self,
        model: Any,
        joints: list[int],
        values: dict[str, Any],
        efforts: Array,
        flaws: list[str],
    ) -> None:
        self.model, self.values, self.efforts, self.flaws = model, values, efforts, flaws
        self.motors = [-1] * len(joints) if model.nu else [*range(len(joints))]
        self.servos, self.commands = np.zeros(len(joints)), unbounded(len(joints))
        self.couplings: list[tuple[int, int]] = []
        values |= {name: [] for name in PER_COUPLING}
        reached = [self._reached(j) for j in range(len(model.actuator_trnid))]
        for j in sorted(range(len(reached)), key=lambda j: len(reached[j])):
            label = f"actuator {model.actuator(j).name or j!r}"
            gears = {joints.index(k): gear for k, gear in reached[j].items() if k in joints}
            free = [i for i in gears if self.motors[i] < 0]
            if not free or len(gears) < len(reached[j]):
                flaws.append(f"{label} is left out: it has no joint to itself")
            elif gear := model.actuator_gear[model.actuator_outadr[j], 0]:
                i = j if j in free else max(free, key=lambda i: abs(gears[i]))
                self._add_motor(j, i, gear * gears[i], label)
                if model.actuator_trntype[j] not in _ON_JOINTS:
                    self._add_shaft(model.actuator_trnid[j, 0], i, gears)

    def _reached(self, j: int) -> dict[int, float]:
        model, target = self.model, int(self.model.actuator_trnid[j, 0])
        if model.actuator_trntype[j] == int(mujoco.mjtTrn.mjTRN_TENDON):
            return tendon_joints(model, target)
        return {target: 1.0} if model.actuator_trntype[j] in _ON_JOINTS else {}

    def _add_motor(self, j: int, i: int, gear: float, label: str) -> None:
        model, values = self.model, self.values
        force = ranges(model.actuator_forcelimited, model.actuator_forcerange)[:, j]
        controls = ranges(model.actuator_ctrllimited, model.actuator_ctrlrange)
        bias = model.actuator_biasprm[j] * bool(model.actuator_biastype[j])
        gain, control = model.actuator_gainprm[j, 0], controls[:, model.actuator_ctrladr[j]]
        if bias[1:].any() or model.actuator_gaintype[j]:
            if gain > 0 and bias[1] == -gain and not model.actuator_gaintype[j]:
                self.servos[i], self.commands[:, i] = gear**2 * gain, np.sort(control / gear)
            else:
                self.flaws.append(f"{label} is read without its feedback or its ctrlrange")
            gain, bias = 1.0, 0 * bias
        elif gain:
            self.flaws += [f"{label} is read without its lag"] * bool(model.actuator_dyntype[j])
            force = np.sort(gain * control).clip(*force)
        self.motors[i], self.efforts[:, i] = j, np.sort(gear * force).clip(*self.efforts[:, i])
        values["gains"][i] = gear * gain
        values["bias"][i] += gear * bias[0]
        values["rotor"][i] += gear**2 * model.actuator_armature[j]
        values["viscous"][i] += gear**2 * model.actuator_damping[j]

    def _add_shaft(self, tendon: int, i: int, gears: dict[int, float]) -> None:
        """A tendon's losses are those of the motor's side. Over three joints, two share them."""
        model, gear, others = self.model, gears[i], [k for k in gears if k != i]
        losses = {
            "rotor": gear**2 * model.tendon_armature[tendon],
            "viscous": gear**2 * model.tendon_damping[tendon],
            "dry": abs(gear) * model.tendon_frictionloss[tendon],
        }
        for name, loss in losses.items():
            self.values[name][i] += loss * (not others)
            self.values[f"shaft_{name}"] += [loss * (k == others[0]) for k in others]
        for name in ("ratios", "shares"):
            self.values[name] += [gears[k] / gear for k in others]
        self.couplings += [(i, k) for k in others]
