"""A twin's estimator and a feedback law, as C that follows the twin's own."""

from collections.abc import Mapping

import numpy as np

from neuroenvs.arrays import Array
from neuroenvs.symbolic.c import table
from neuroenvs.twins.estimation import SPIKE, Noises
from neuroenvs.twins.filters import SETTINGS
from neuroenvs.twins.tracker import usual_error
from neuroenvs.twins.twin import Twin

_NOISE = 1e-3  # Of the first entry's size, for a twin that does not know its sensors.
_LEAST_RATIO = 0.3  # Of a step's error over the sensor's.
_WALK = 2e-3  # Of the actions' reach, by which the disturbance may change in a step.

_CONTROLLER = """
/* A controller. Call twin_reset once, and then twin_control every TWIN_DT seconds with the first
   TWIN_READINGS entries of the state, in which NaN is missing. An extended Kalman filter estimates
   the state and a steady disturbance. Linear feedback follows the plan for TWIN_PLAN steps, and
   then holds its end. The action always keeps to `bounds` and `max_rate`. */

#define TWIN_READINGS {seen}
#define TWIN_PLAN {steps}

enum {{ NX = TWIN_STATES, NU = TWIN_ACTIONS, NZ = NX + NU }};

{tables}

typedef struct {{
  double z[NZ], P[NZ][NZ]; /* The state and the disturbance, and their covariance. */
  double last[NU];         /* The last action. Set it after twin_reset if it was not zero. */
  int step, started, doubted[TWIN_READINGS];
}} twin_controller;

void twin_reset(twin_controller *c) {{
  static const twin_controller fresh;
  *c = fresh;
}}

static double twin_apart(int i, double a, double b) {{
  return turning[i] ? remainder(a - b, 6.283185307179586) : a - b;
}}

static void twin_begin(twin_controller *c, const double *reading) {{
  for (int i = 0; i < NZ; i++) {{
    c->z[i] = i < TWIN_READINGS ? reading[i] : 0;
    for (int j = 0; j < NZ; j++) c->P[i][j] = i == j ? first[i] : 0;
  }}
  c->started = 1;
  for (int i = 0; i < TWIN_READINGS; i++) c->started &= isfinite(reading[i]) != 0;
}}

static void twin_predict(twin_controller *c) {{
  double u[NU], A[NX * NX], B[NX * NU], row[NX];
  for (int j = 0; j < NU; j++) u[j] = c->last[j] + c->z[NX + j];
  twin_jacobians(c->z, u, A, B);
  twin_step(c->z, u, c->z);
  for (int side = 0; side < 2; side++) /* P = F P F' + Q */
    for (int k = 0; k < NZ; k++) {{
      for (int i = 0; i < NX; i++) {{
        row[i] = 0;
        for (int j = 0; j < NZ; j++) {{
          double slope = j < NX ? A[i * NX + j] : B[i * NU + j - NX];
          row[i] += slope * (side ? c->P[k][j] : c->P[j][k]);
        }}
      }}
      for (int i = 0; i < NX; i++) *(side ? &c->P[k][i] : &c->P[i][k]) = row[i];
    }}
  for (int i = 0; i < NZ; i++)
    for (int j = 0; j <= i; j++)
      c->P[i][j] = c->P[j][i] = (c->P[i][j] + c->P[j][i]) / 2 + process[i * NZ + j];
}}

/* One entry at a time. A surprise is taken for a spike, unless it lasts. */
static void twin_correct(twin_controller *c, const double *reading) {{
  for (int k = 0; k < TWIN_READINGS; k++) {{
    double miss = twin_apart(k, reading[k], c->z[k]), spread = c->P[k][k] + sensor[k], column[NZ];
    if (!isfinite(miss)) continue;
    if (miss * miss <= {spike} * spread) c->doubted[k] = 0;
    else if (c->doubted[k] < {spikes}) {{
      c->doubted[k]++;
      continue;
    }}
    for (int i = 0; i < NZ; i++) column[i] = c->P[i][k];
    for (int i = 0; i < NZ; i++) {{
      c->z[i] += column[i] * miss / spread;
      for (int j = 0; j < NZ; j++) c->P[i][j] -= column[i] * column[j] / spread;
    }}
  }}
}}

/* Writes the action to u. Until it has had a whole reading, it repeats the last action. */
void twin_control(twin_controller *c, const double *reading, double *u) {{
  double error[NZ], sum = 0;
  if (c->started) {{
    twin_predict(c);
    twin_correct(c, reading);
    for (int i = 0; i < NZ; i++) sum += c->z[i] + c->P[i][i];
  }}
  if (!c->started || !isfinite(sum)) twin_begin(c, reading);
  for (int i = 0; i < NZ; i++) {{
    double now = i < NX ? c->z[i] : c->last[i - NX] + c->z[i];
    error[i] = twin_apart(i, now, nominal[c->step * NZ + i]);
  }}
  for (int j = 0; j < NU; j++) {{
    double change = changes[c->step * NU + j];
    for (int i = 0; i < NZ; i++) change += gains[(c->step * NU + j) * NZ + i] * error[i];
    change = c->started && isfinite(change) ? fmax(-max_rate[j], fmin(change, max_rate[j])) : 0;
    u[j] = c->last[j] = fmax(bounds[j], fmin(c->last[j] + change, bounds[NU + j]));
  }}
  c->step += c->started && c->step < TWIN_PLAN;
}}

#ifdef TWIN_MAIN
#include <stdio.h>

/* An example: cc -DTWIN_MAIN twin.c -lm. It reads readings from standard input, and answers each
   with a line of actions. Put your sensors and motors in the place of scanf and printf. */
int main(void) {{
  static twin_controller controller;
  double reading[TWIN_READINGS], u[NU];
  twin_reset(&controller);
  for (;;) {{
    for (int i = 0; i < TWIN_READINGS; i++)
      if (scanf("%lf", &reading[i]) != 1) return 0;
    twin_control(&controller, reading, u);
    for (int j = 0; j < NU; j++) printf("%.17g%c", u[j], j + 1 < NU ? ' ' : '\\n');
    fflush(stdout);
  }}
}}
#endif
"""


def controller_source(twin: Twin, law: Mapping[str, Array]) -> str:
    """The text that follows `c_source`, for the fields of a `Regulator`."""
    spec, seen = twin.spec, twin.spec.coordinates or twin.spec.bare
    noises, size = Noises.of(twin, twin.card.noise, seen), spec.states + spec.actions
    scale = 1.0
    if twin.card.noise is None:
        scale = _NOISE * (1.0 if twin.scales is None else twin.scales[0]) / noises.sensor[0]
    ratio = _LEAST_RATIO**2 * scale**2 + usual_error(twin, twin.card, seen)
    reach, unknown = np.abs(law["bounds"]).max(axis=0), spec.space.unknown
    first, process = np.zeros(size), np.zeros((size, size))
    first[unknown], first[spec.states :] = noises.first**2, (SETTINGS.disturbance * reach) ** 2
    first[: spec.bare] *= scale**2
    process[np.ix_(unknown, unknown)] = ratio * noises.process
    process[spec.states :, spec.states :] = np.diag((_WALK * reach) ** 2)
    tables = dict(law) | {
        "turning": np.isin(np.arange(size), twin.periodic).astype(float),
        "sensor": (scale * noises.sensor[:seen]) ** 2,
        "first": first,
        "process": process,
    }
    return _CONTROLLER.format(
        seen=seen,
        steps=len(law["nominal"]) - 1,
        tables="\n".join(table(name, values.ravel()) for name, values in tables.items()),
        spike=SPIKE,
        spikes=SETTINGS.spikes,
    )
