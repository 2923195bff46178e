"""A twin as one C99 file."""

import re
from dataclasses import replace

from neuroenvs.dynamics import SymbolicDynamics, symbolic
from neuroenvs.mechanics.inverse import steady_action
from neuroenvs.mechanics.mechanism import Mechanism
from neuroenvs.symbolic.c import C, table
from neuroenvs.symbolic.equation import unpack
from neuroenvs.symbolic.variables import Variable
from neuroenvs.twins.twin import Twin

_FILE = """\
/* A twin, written by `neuroenvs export`. It needs only <math.h>, allocates nothing and keeps no
   state. Do not compile it with -ffast-math. A step that diverges gives NaN.

   x and next have TWIN_STATES entries, u has TWIN_ACTIONS, and next may be x. A state ends
   with TWIN_PAST past actions, the latest first, and then TWIN_LATENT entries that no sensor
   shows: start them all at zero. With TWIN_FREE_BASE, x[3] to x[6] are a unit quaternion, w
   first, and twin_jacobians is by and of those four entries, not a rotation vector. */

#include <math.h>

#define TWIN_STATES {spec.states}
#define TWIN_PAST {spec.space.past}
#define TWIN_LATENT {spec.latent}
#define TWIN_FREE_BASE {spec.free_base:d}
#define TWIN_ACTIONS {spec.actions}
#define TWIN_SIGNALS {spec.signals}
#define TWIN_DT {spec.dt!r}

const char *const twin_state_names[] = {{{states}}};
const char *const twin_action_names[] = {{{actions}}};

{parameters}

/* The next state, followed by TWIN_SIGNALS more entries: a flag for each contact pair, or a
   clone's signals, of which the last two are the reward and the logit of termination. */
void twin_outputs(const double *x, const double *u, double *out) {{
  (void)u;
{outputs}
}}

/* The state after the action has been held for TWIN_DT seconds. */
void twin_step(const double *x, const double *u, double *next) {{
  double out[TWIN_STATES + TWIN_SIGNALS];
  twin_outputs(x, u, out);
  for (int i = 0; i < TWIN_STATES; i++) next[i] = out[i];
}}

/* The derivatives of twin_step, row by row: A (states by states) and B (states by actions). */
void twin_jacobians(const double *x, const double *u, double *A, double *B) {{
  (void)u, (void)B;
{jacobians}
}}
{inverse}{policy}"""

_INVERSE = """
/* The steady action that gives the joints this acceleration, or comes nearest by least squares.
   It reads only the positions and velocities in x, and takes any hidden state to have settled.
   Contacts exert no force, and u has no limits. */
void twin_inverse(const double *x, const double *acceleration, double *u) {{
  (void)x, (void)acceleration, (void)u;
{body}
}}
"""

_POLICY = """
/* The policy's action, in which a choice is one-hot, and the return that it expects. */
double twin_policy(const double *x, double *u) {{
  double value[1];
{body}
  return value[0];
}}
"""


def c_source(twin: Twin) -> str:
    """The file's text. Raises ValueError, with the reason, for a twin that has no such form."""
    try:
        model = symbolic(twin)
    except ValueError as error:
        raise ValueError(f"this twin has no C form: {error}") from None
    (n, m), plain, dual = (twin.spec.states, twin.spec.actions), C(), C(order=1)
    plain.pointer("out", twin.spec.outputs).value = _step(plain, model).value
    for direction in dual.range(n + m, rolled=True):
        dual.directions[0] = dual.number(direction)
        slopes = _step(dual, model).tangent()[:n]
        with dual.when(dual.number(direction) < n):
            dual.pointer("A", n, n)[:, direction] = slopes
        with dual.when(dual.number(direction) >= n):
            dual.pointer("B", n, m)[:, direction - n] = slopes
    return _FILE.format(
        spec=twin.spec,
        states=_strings(twin.state_names),
        actions=_strings(twin.action_names),
        parameters=table("parameters", model.parameters),
        outputs=plain.body(),
        jacobians=dual.body(),
        inverse=_inverse(model),
        policy=_policy(twin),
    )


def _inverse(model: SymbolicDynamics) -> str:
    """The function `twin_inverse`, which only a mechanism has."""
    if not isinstance(mechanism := model.equation, Mechanism):
        return ""
    spec, code = model.spec, C(order=1)
    if spec.actions:
        given = code.pointer("x", spec.bare), code.pointer("acceleration", spec.coordinates)
        p = unpack(code.pointer("parameters"), model.layout)
        code.pointer("u", spec.actions).value = steady_action(code, mechanism, *given, p)
    return _INVERSE.format(body=code.body())


def _policy(twin: Twin) -> str:
    """The function `twin_policy`, which only a clone has."""
    if not (policy := twin.policy):
        return ""
    code = C()
    x, p = code.pointer("x", twin.spec.states).value, unpack(code.pointer("policy"), policy.layout)
    code.pointer("u", twin.spec.actions).value = policy.control.act(code, p, x)
    code.pointer("value", 1).value = policy.control.value(code, p, x)
    return "\n" + table("policy", policy.parameters) + "\n" + _POLICY.format(body=code.body())


def _step(code: C, model: SymbolicDynamics) -> Variable:
    spec, x = model.spec, code.array(model.spec.outputs)
    x[: spec.states] = replace(code.pointer("x", spec.states), seed=0).value
    u = replace(code.pointer("u", spec.actions), seed=spec.states)
    model.equation.advance(code, x, u, unpack(code.pointer("parameters"), model.layout))
    return x


def _strings(names: list[str]) -> str:
    """Literals that end with a null pointer. Any byte that could be taken for code is escaped."""
    escaped = (
        re.sub(rb"[^\w .-]", lambda c: b"\\%03o" % c[0][0], name.encode(errors="replace"))
        for name in names
    )
    return "".join(f'"{name.decode()}", ' for name in escaped) + "0"
