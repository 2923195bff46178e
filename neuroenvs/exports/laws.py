"""The two laws of an exported controller. Each gives the change of the action that it wants."""

FEEDBACK = """
/* Linear feedback about the plan. */
static void ${p}_law(${p}_controller *c, double *change) {
  enum { NX = ${P}_STATES, NU = ${P}_ACTIONS, NZ = NX + NU };
  double error[NZ];
  for (int i = 0; i < NZ; i++) {
    double now = i < NX ? c->z[i] : c->last[i - NX] + c->z[i];
    error[i] = ${p}_apart(now, ${p}_nominal[c->step * NZ + i], ${p}_periodic[i]);
  }
  for (int j = 0; j < NU; j++) {
    change[j] = ${p}_changes[c->step * NU + j];
    for (int i = 0; i < NZ; i++) change[j] += ${p}_gains[(c->step * NU + j) * NZ + i] * error[i];
  }
}
"""

PLAN = """
  /* The latest plan: the actions with the disturbance, and gains about its states and actions. */
  double actions[$horizon * $nu], nominal[($horizon + 1) * $nz], gains[$horizon * $nu * $nz];
  int planned;"""

PREDICTIVE = """
$programs

/* Model-predictive control. Each step follows the last plan's feedback, and improves on that by
   an iteration of iLQR. A plan that is new, or that has diverged, begins from the reference. */
static void ${p}_law(${p}_controller *c, double *change) {
  enum { NX = ${P}_STATES, NU = ${P}_ACTIONS, NZ = NX + NU, T = $horizon, B = $tries, U = T * NU };
  double goals[T * $bare], usual[U], bounds[2 * U], boxes[2 * U], slews[2 * U], last[NU];
  double starts[B * NX], actions[(B + 1) * U], efforts[(B + 1) * U], outputs[(B + 1) * T * NX];
  double states[(T + 1) * NX], nominal[(T + 1) * NZ], jacobians[T * NX * NZ], changes[U];
  double expansion[2 * T * NX + 2 * U], *by_action = expansion + 2 * T * NX, costs[B + 1], promised;
  int best = 0;
  for (int i = 0; i < B * NX; i++) starts[i] = c->z[i % NX];
  for (int j = 0; j < NU; j++) last[j] = c->last[j] + c->z[NX + j];
  for (int t = 0; t < T; t++) {
    int row = c->step + t < ${P}_PLAN ? c->step + t : ${P}_PLAN, next = row + (row < ${P}_PLAN);
    int later = t + (t + 1 < T);
    for (int i = 0; i < $bare; i++) goals[t * $bare + i] = ${p}_nominal[next * NZ + i];
    for (int j = 0, k = t * NU; j < NU; j++, k++) {
      double reach = (t + 1) * ${p}_max_rate[j];
      usual[k] = ${p}_nominal[row * NZ + NX + j] + ${p}_changes[row * NU + j];
      bounds[k] = fmin(${p}_bounds[j] + c->z[NX + j], last[j] + reach);
      bounds[U + k] = fmax(${p}_bounds[NU + j] + c->z[NX + j], last[j] - reach);
      actions[k] = c->planned ? c->actions[later * NU + j] : usual[k];
      for (int i = 0; i < NZ; i++)
        c->gains[k * NZ + i] = c->planned ? c->gains[(later * NU + j) * NZ + i] : 0;
    }
    for (int i = 0; i < NZ; i++)
      nominal[t * NZ + i] = c->planned ? c->nominal[(t + 1) * NZ + i] : 0;
  }
  for (int j = 0; j < NU; j++) nominal[NX + j] = last[j];
  ${p}_follow(${p}_parameters, starts, actions, outputs, nominal, c->gains, bounds, ${p}_max_rate);
  for (int turn = c->planned ? 1 : $first; turn >= 0; turn--) {
    for (int k = 0; k < U; k++) actions[k] = c->actions[k] = actions[best * U + k];
    for (int k = 0; k < T * NX; k++) outputs[k] = outputs[best * T * NX + k];
    ${p}_surroundings(c->z, outputs, actions, bounds, states, c->nominal, boxes,
      ${p}_max_rate, last, slews);
    if (!turn) break;
    for (int k = 0; k < U; k++) efforts[k] = actions[k] - usual[k];
    ${p}_linearise(${p}_parameters, states, outputs, actions, jacobians);
    ${p}_expand(goals, ${p}_weights, ${p}_effort, outputs, efforts,
      expansion, expansion + T * NX, by_action, by_action + U);
    ${p}_backward(jacobians, expansion, expansion + T * NX, by_action, by_action + U, boxes,
      ${p}_damping, changes, c->gains, &promised, slews);
    for (int k = 0; k < B * U; k++)
      actions[U + k] = actions[k % U] + ${p}_fractions[k / U] * changes[k % U];
    ${p}_try(${p}_parameters, starts, actions + U, outputs + T * NX, c->nominal, c->gains,
      bounds, ${p}_max_rate);
    for (int k = 0; k < (B + 1) * U; k++) efforts[k] = actions[k] - usual[k % U];
    ${p}_costs(goals, ${p}_weights, ${p}_effort, outputs, efforts, costs);
    for (int b = best = 0; b <= B; b++) best = costs[b] < costs[best] ? b : best;
    c->planned = isfinite(costs[best]);
  }
  for (int j = 0; j < NU; j++) change[j] = c->planned ? c->actions[j] - last[j] : 0;
}
"""
