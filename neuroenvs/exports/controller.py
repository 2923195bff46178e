"""A twin's estimator and a feedback law, as C that follows the twin's own."""

from collections.abc import Mapping

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.estimation.bank import SETTINGS
from neuroenvs.estimation.kalman import SPIKE, Noises
from neuroenvs.exports import laws
from neuroenvs.exports.c import Section
from neuroenvs.limits import OVERSHOOT, Limits
from neuroenvs.symbolic.c import table
from neuroenvs.twins.tracker import usual_error
from neuroenvs.twins.twin import Twin

_NOISE = 1e-3  # Of the first entry's size, for a twin that does not know its sensors.
_LEAST_RATIO = 0.3  # Of a step's error over the sensor's.
_FIRST_ITERATIONS = 10  # Of a new plan.
_WALK = 2e-3  # Of the actions' reach, by which the disturbance may change in a step.

_DECLARATIONS = """
/* A controller. Call ${p}_reset once, and then ${p}_control every ${P}_DT seconds with the first
   ${P}_READINGS entries of the state, in which NaN is missing. An extended Kalman filter estimates
   the state and a steady disturbance. It follows the plan for ${P}_PLAN steps, and then holds its
   end. */

#define ${P}_READINGS $seen
#define ${P}_PLAN $steps

typedef struct {
  double z[$nz], P[$nz][$nz]; /* The state and the disturbance, and their covariance. */
  double last[$nu]; /* The last action. Set it after ${p}_reset if it was not idle. */
  int step, started, acted, read[${P}_READINGS], doubted[${P}_READINGS];$plan
} ${p}_controller;

void ${p}_reset(${p}_controller *c);

/* Writes the action to u, inside its limits, and returns 1. Until each entry has been read once,
   it has no action: it writes the last one, which is zero at first, and returns 0. Do not send
   that to a servo, whose first target is measured from where it is read to be. */
int ${p}_control(${p}_controller *c, const double *reading, double *u);
"""

_DEFINITIONS = """
$tables

void ${p}_reset(${p}_controller *c) {
  static ${p}_controller fresh;
  *c = fresh;
}

static double ${p}_apart(double a, double b, double wraps) {
  return wraps != 0 ? remainder(a - b, 6.283185307179586) : a - b;
}

/* An angle that is well outside its limits is moved by whole turns to where it belongs. */
static void ${p}_unwrap(${p}_controller *c) {
  for (int i = 0; i < ${P}_READINGS; i++)
    if (c->z[i] < ${p}_sides[i] || c->z[i] > ${p}_sides[${P}_READINGS + i])
      c->z[i] = ${p}_middles[i] + ${p}_apart(c->z[i], ${p}_middles[i], 1);
}

static void ${p}_begin(${p}_controller *c, const double *reading) {
  for (int i = 0; i < $nz; i++) {
    if (i >= ${P}_READINGS) c->z[i] = 0;
    for (int j = 0; j < $nz; j++) c->P[i][j] = i == j ? ${p}_first[i] : 0;
  }
  c->started = 1;
  for (int i = 0; i < ${P}_READINGS; i++) {
    if (isfinite(reading[i])) c->z[i] = reading[i], c->read[i] = 1;
    c->started &= c->read[i];
  }
  for (int i = 0; i < ${P}_READINGS; i++) c->read[i] &= !c->started;
  ${p}_unwrap(c);
  for (int j = 0; j < $nu && c->started; j++) {
    double idle = ${p}_idle[${P}_READINGS * $nu + j];
    for (int i = 0; i < ${P}_READINGS; i++) idle += c->z[i] * ${p}_idle[i * $nu + j];
    if (!c->acted && c->last[j] == 0) c->last[j] = idle;
    for (int i = $bare + j; i < $bare + $past; i += $nu) c->z[i] = c->last[j];
  }
  c->acted |= c->started;
}

static void ${p}_predict(${p}_controller *c) {
  enum { NX = ${P}_STATES, NU = ${P}_ACTIONS, NZ = NX + NU };
  double u[NU], A[NX * NX], B[NX * NU], row[NX];
  for (int j = 0; j < NU; j++) u[j] = c->last[j] + c->z[NX + j];
  ${p}_jacobians(c->z, u, A, B);
  ${p}_step(c->z, u, c->z);
  for (int side = 0; side < 2; side++) /* P = F P F' + Q */
    for (int k = 0; k < NZ; k++) {
      for (int i = 0; i < NX; i++) {
        row[i] = 0;
        for (int j = 0; j < NZ; j++) {
          double slope = j < NX ? A[i * NX + j] : B[i * NU + j - NX];
          row[i] += slope * (side ? c->P[k][j] : c->P[j][k]);
        }
      }
      for (int i = 0; i < NX; i++) *(side ? &c->P[k][i] : &c->P[i][k]) = row[i];
    }
  for (int i = 0; i < NZ; i++)
    for (int j = 0; j <= i; j++)
      c->P[i][j] = c->P[j][i] = (c->P[i][j] + c->P[j][i]) / 2 + ${p}_process[i * NZ + j];
}

/* One entry at a time. A surprise is taken for a spike, unless it lasts. */
static void ${p}_correct(${p}_controller *c, const double *reading) {
  for (int k = 0; k < ${P}_READINGS; k++) {
    double miss = ${p}_apart(reading[k], c->z[k], ${p}_angles[k]);
    double spread = c->P[k][k] + ${p}_sensor[k], column[$nz];
    if (!isfinite(miss)) continue;
    if (miss * miss <= $spike * spread) c->doubted[k] = 0;
    else if (c->doubted[k] < $spikes) {
      c->doubted[k]++;
      continue;
    }
    for (int i = 0; i < $nz; i++) column[i] = c->P[i][k];
    for (int i = 0; i < $nz; i++) {
      c->z[i] += column[i] * miss / spread;
      for (int j = 0; j < $nz; j++) c->P[i][j] -= column[i] * column[j] / spread;
    }
    if (fabs(miss) > 1) ${p}_unwrap(c); /* After a jump, it may be in another turn. */
  }
}

$law
int ${p}_control(${p}_controller *c, const double *reading, double *u) {
  enum { NX = ${P}_STATES, NU = ${P}_ACTIONS, NZ = NX + NU };
  double changes[NU], sum = 0;
  if (c->started) {
    ${p}_predict(c);
    ${p}_correct(c, reading);
    for (int i = 0; i < NZ; i++) sum += c->z[i] + c->P[i][i];
  }
  if (!c->started || !isfinite(sum)) ${p}_begin(c, reading);
  for (int j = 0; j < NU; j++) u[j] = c->last[j];
  if (!c->started) return 0;
  ${p}_law(c, changes);
  for (int j = 0; j < NU; j++) {
    double change = isfinite(changes[j]) ? changes[j] : 0, most = ${p}_max_rate[j];
    u[j] = fmax(${p}_bounds[j], fmin(c->last[j] + change, ${p}_bounds[NU + j]));
    u[j] = c->last[j] = fmax(c->last[j] - most, fmin(u[j], c->last[j] + most));
  }
  c->step += c->step < ${P}_PLAN;
  return 1;
}

#ifdef ${P}_MAIN
#include <stdio.h>

/* An example: compile this file with -D${P}_MAIN and -lm. It reads readings from standard input,
   and answers each with a line of actions. Your own program calls its sensors and motors so. */
int main(void) {
  static ${p}_controller controller;
  double reading[${P}_READINGS], u[$nu];
  ${p}_reset(&controller);
  for (;;) {
    for (int i = 0; i < ${P}_READINGS; i++)
      if (scanf("%lf", &reading[i]) != 1) return 0;
    if (!${p}_control(&controller, reading, u) && $targets)
      for (int j = 0; j < $nu; j++) u[j] = NAN; /* Zero would be a target like any other. */
    for (int j = 0; j < $nu; j++) printf("%.17g%c", u[j], j + 1 < $nu ? ' ' : '\\n');
    fflush(stdout);
  }
}
#endif
"""


def controller(
    twin: Twin,
    limits: Limits,
    law: Mapping[str, Array],
    prefix: str,
    iteration: tuple[str, Mapping[str, Array]] | None = None,
) -> Section:
    """What `c_files` adds for the fields of a `Regulator`.

    With the functions and the tables of an `iteration`, it replans in place of those gains.
    """
    spec, seen = twin.spec, twin.spec.coordinates or twin.spec.bare
    size = spec.states + spec.actions
    tables = {**law, **_covariances(twin, limits, seen), **_turns(twin, limits, seen)}
    idle = twin.idle(np.eye(seen + 1, spec.bare) * (np.arange(spec.bare) < seen))
    tables["idle"] = np.vstack([idle[:-1] - idle[-1], idle[-1]])
    programs, own = iteration or ("", {})
    if own:
        tables = {k: v for k, v in tables.items() if k not in ("gains", "periodic")} | dict(own)
    fields = {
        "programs": programs,
        "horizon": len(own.get("weights", ())),
        "tries": np.size(own.get("fractions", ())),
        "first": _FIRST_ITERATIONS,
        "bare": spec.bare,
        "past": spec.space.past,
        "targets": int(twin.targeted.any()),
        "seen": seen,
        "steps": len(law["nominal"]) - 1,
        "nz": size,
        "nu": spec.actions,
        "tables": "\n".join(table(f"{prefix}_{k}", v.ravel()) for k, v in tables.items()),
        "spike": SPIKE,
        "spikes": SETTINGS.spikes,
    }
    declarations = _DECLARATIONS.replace("$plan", laws.PLAN * bool(own))
    text = laws.PREDICTIVE if own else laws.FEEDBACK
    return Section(declarations, _DEFINITIONS.replace("\n$law", text), fields)


def _covariances(twin: Twin, limits: Limits, seen: int) -> dict[str, Array]:
    """The covariances of the sensors, of the first estimate, and of a step's error."""
    spec, noises, scale = twin.spec, Noises.of(twin, twin.card.noise, seen), 1.0
    if twin.card.noise is None:
        scale = _NOISE * (1.0 if twin.scales is None else twin.scales[0]) / noises.sensor[0]
    ratio = _LEAST_RATIO**2 * scale**2 + usual_error(twin, twin.card, seen)
    reach, unknown = np.abs(limits.actions).max(axis=0), spec.space.unknown
    first = np.zeros(size := spec.states + spec.actions)
    first[unknown], first[spec.states :] = noises.first**2, (SETTINGS.disturbance * reach) ** 2
    first[: spec.bare] *= scale**2
    process = np.zeros((size, size))
    process[np.ix_(unknown, unknown)] = ratio * noises.process
    process[spec.states :, spec.states :] = np.diag((_WALK * reach) ** 2)
    return {"sensor": (scale * noises.sensor[:seen]) ** 2, "first": first, "process": process}


def _turns(twin: Twin, limits: Limits, seen: int) -> dict[str, Array]:
    """Which entries wrap, and the sides past which a limited angle is in another turn."""
    sides, middles = np.outer([-np.inf, np.inf], np.ones(seen)), np.zeros(seen)
    middles[limits.angles] = limits.middles(twin.periodic)
    for i in set(limits.angles) & set(twin.known_angles):
        sides[:, i] = limits.states[:, i] + [-OVERSHOOT, OVERSHOOT]
        if i in twin.periodic and np.isinf(sides[:, i]).any():
            sides[:, i] = middles[i] + np.array([-np.pi, np.pi])
    entries = np.arange(twin.spec.states + twin.spec.actions)
    free = [i for i in twin.periodic if i not in limits.angles]
    wraps = {
        "angles": np.isin(entries[:seen], twin.spec.angles),
        "periodic": np.isin(entries, free),
    }
    return {"sides": sides, "middles": middles} | {k: v.astype(float) for k, v in wraps.items()}
