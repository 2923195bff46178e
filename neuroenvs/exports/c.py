"""A twin as C99 that is also C++: a header, and a source file that can stand alone."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import Template
from typing import Any, NamedTuple

from neuroenvs.dynamics import SymbolicDynamics, symbolic
from neuroenvs.models.inverse import steady_action
from neuroenvs.models.mechanism import Linkage, Mechanism
from neuroenvs.symbolic.c import C, table
from neuroenvs.symbolic.equation import unpack
from neuroenvs.symbolic.variables import Variable
from neuroenvs.twins.twin import Twin

PREFIX = "twin"

_HEADER = """\
/* A twin, written by `neuroenvs export`. It needs only <math.h>, allocates nothing and keeps no
   state. Do not compile it with -ffast-math. A step that diverges gives NaN.

   x and next have ${P}_STATES entries, u has ${P}_ACTIONS, and next may be x. A state ends
   with ${P}_PAST past actions, the latest first, and then ${P}_LATENT entries that no sensor
   shows: start them all at zero. With ${P}_FREE_BASE, x[3] to x[6] are a unit quaternion, w
   first, and ${p}_jacobians is by and of those four entries, not a rotation vector. */

#ifndef ${P}_EXPORT_H
#define ${P}_EXPORT_H

#ifdef __cplusplus
extern "C" {
#endif
$declarations
#ifdef __cplusplus
}
#endif

#endif
"""

_STEP_DECLARATIONS = """
#define ${P}_STATES $states
#define ${P}_PAST $past
#define ${P}_LATENT $latent
#define ${P}_FREE_BASE $free_base
#define ${P}_ACTIONS $actions
#define ${P}_SIGNALS $signals
#define ${P}_DT $dt

/* Each ends with a null pointer. */
extern const char *const ${p}_state_names[];
extern const char *const ${p}_action_names[];

/* The next state, followed by ${P}_SIGNALS more entries: a flag for each contact pair, or a
   clone's signals, of which the last two are the reward and the logit of termination. */
void ${p}_outputs(const double *x, const double *u, double *out);

/* The state after the action has been held for ${P}_DT seconds. */
void ${p}_step(const double *x, const double *u, double *next);

/* The derivatives of ${p}_step, row by row: A (states by states) and B (states by actions). */
void ${p}_jacobians(const double *x, const double *u, double *A, double *B);
"""

_STEP = """
#include <math.h>

const char *const ${p}_state_names[] = {$state_names};
const char *const ${p}_action_names[] = {$action_names};

$parameters

void ${p}_outputs(const double *x, const double *u, double *out) {
  (void)u;
$outputs
}

void ${p}_step(const double *x, const double *u, double *next) {
  double out[${P}_STATES + ${P}_SIGNALS];
  ${p}_outputs(x, u, out);
  for (int i = 0; i < ${P}_STATES; i++) next[i] = out[i];
}

void ${p}_jacobians(const double *x, const double *u, double *A, double *B) {
  (void)u, (void)B;
$jacobians
}
"""

_INVERSE_DECLARATION = """
/* The steady action that gives the joints this acceleration, or comes nearest by least squares.
   It reads only the positions and velocities in x, and takes any hidden state to have settled.
   Contacts exert no force, and u has no limits. */
void ${p}_inverse(const double *x, const double *acceleration, double *u);
"""

_INVERSE = """
void ${p}_inverse(const double *x, const double *acceleration, double *u) {
  (void)x, (void)acceleration, (void)u;
$body
}
"""

_POLICY_DECLARATION = """
/* The policy's action, in which a choice is one-hot, and the return that it expects. */
double ${p}_policy(const double *x, double *u);
"""

_POLICY = """
$weights

double ${p}_policy(const double *x, double *u) {
  double value[1];
$body
  return value[0];
}
"""


class Section(NamedTuple):
    """Templates for the header and the source. In them, $p is the prefix and $P its capitals."""

    declarations: str
    definitions: str
    fields: dict[str, Any]


class Files(NamedTuple):
    """The source begins with a copy of the header, so that it compiles without that file."""

    header: str
    source: str


def c_files(twin: Twin, prefix: str = PREFIX, extra: Sequence[Section] = ()) -> Files:
    """The texts, in which every global name begins with the prefix.

    Raises:
        ValueError: For a twin that has no such form, with the reason.
    """
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix):
        raise ValueError(f"--prefix must be a letter, then letters, digits or _, got {prefix!r}")
    try:
        model = symbolic(twin)
    except ValueError as error:
        raise ValueError(f"this twin has no C form: {error}") from None
    sections = [_forward(twin, model, prefix), *_inverse(model, prefix), *_policy(twin, prefix)]
    sections += extra

    def filled(template: str, fields: dict[str, Any]) -> str:
        return Template(template).substitute(fields, p=prefix, P=prefix.upper())

    declarations = "".join(filled(s.declarations, s.fields) for s in sections)
    header = filled(_HEADER, {"declarations": declarations})
    return Files(header, header + "".join(filled(s.definitions, s.fields) for s in sections))


def _forward(twin: Twin, model: SymbolicDynamics, prefix: str) -> Section:
    """The step and its Jacobians."""
    spec, plain, dual, name = twin.spec, C(), C(order=1), f"{prefix}_parameters"
    n, m = spec.states, spec.actions
    plain.pointer("out", spec.outputs).value = _step(plain, model, name).value
    for direction in dual.range(n + m, rolled=True):
        dual.directions[0] = dual.number(direction)
        derivatives = _step(dual, model, name).tangent()[:n]
        with dual.when(dual.number(direction) < n):
            dual.pointer("A", n, n)[:, direction] = derivatives
        with dual.when(dual.number(direction) >= n):
            dual.pointer("B", n, m)[:, direction - n] = derivatives
    fields = {
        "states": n,
        "past": spec.space.past,
        "latent": spec.latent,
        "free_base": int(spec.free_base),
        "actions": m,
        "signals": spec.signals,
        "dt": repr(float(spec.dt)),
        "state_names": _strings(twin.state_names),
        "action_names": _strings(twin.action_names),
        "parameters": table(name, model.vector),
        "outputs": plain.body(),
        "jacobians": dual.body(),
    }
    return Section(_STEP_DECLARATIONS, _STEP, fields)


def _inverse(model: SymbolicDynamics, prefix: str) -> list[Section]:
    """Inverse dynamics, which only a mechanism has."""
    mechanism = model.equation
    if not (isinstance(mechanism, Mechanism) and isinstance(mechanism.body, Linkage)):
        return []
    spec, code = model.spec, C(order=1)
    if spec.actions:
        given = code.pointer("x", spec.bare), code.pointer("acceleration", spec.coordinates)
        p = unpack(code.pointer(f"{prefix}_parameters"), model.layout)
        code.pointer("u", spec.actions).value = steady_action(code, mechanism, *given, p)
    return [Section(_INVERSE_DECLARATION, _INVERSE, {"body": code.body()})]


def _policy(twin: Twin, prefix: str) -> list[Section]:
    """The policy, which only a clone has."""
    if not (policy := twin.policy):
        return []
    code, name = C(), f"{prefix}_weights"
    x, p = code.pointer("x", twin.spec.states).value, unpack(code.pointer(name), policy.layout)
    code.pointer("u", twin.spec.actions).value = policy.control.act(code, p, x)
    code.pointer("value", 1).value = policy.control.value(code, p, x)
    fields = {"weights": table(name, policy.vector), "body": code.body()}
    return [Section(_POLICY_DECLARATION, _POLICY, fields)]


def _step(code: C, model: SymbolicDynamics, parameters: str) -> Variable:
    spec, x = model.spec, code.array(model.spec.outputs)
    x[: spec.states] = replace(code.pointer("x", spec.states), seed=0).value
    u = replace(code.pointer("u", spec.actions), seed=spec.states)
    model.equation.advance(code, x, u, unpack(code.pointer(parameters), model.layout))
    return x


def _strings(names: list[str]) -> str:
    """Literals that end with a null pointer. Any byte that could be taken for code is escaped."""
    escaped = (
        re.sub(rb"[^\w .-]", lambda c: b"\\%03o" % c[0][0], name.encode(errors="replace"))
        for name in names
    )
    return "".join(f'"{name.decode()}", ' for name in escaped) + "0"
