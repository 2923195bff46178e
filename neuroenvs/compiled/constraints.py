"""One-sided constraints G q + g₀ ≥ 0 on a mechanism: p contact pairs, n coordinates."""

from neuroenvs.arrays import Array
from neuroenvs.compiled.buffers import indices, scratch, tail
from neuroenvs.compiled.dual import plain
from neuroenvs.compiled.jit import Buffer, Number, kernel
from neuroenvs.compiled.linalg import factor, solve

_NEGLIGIBLE = 1e-13


@kernel
def along(normal: Array, vector: Buffer) -> Number:
    """The product of one row of G with a vector."""
    total = normal[0] * vector[0]
    for i in range(1, len(normal)):
        total += normal[i] * vector[i]
    return total


@kernel
def respond(normals: Array, mass_factors: Buffer, responses: Buffer) -> None:
    """Fill the rows of `responses` (p, n) with M⁻¹ Gᵀ: how a unit push on each pair moves q."""
    pairs, n = normals.shape
    for pair in range(pairs):
        for i in range(n):
            responses[pair * n + i] = normals[pair, i]
        solve(mass_factors, tail(responses, pair * n), n)


@kernel
def push(responses: Buffer, pair: int, amount: Number, vector: Buffer, n: int) -> None:
    """Add the response to a push on one pair to a vector."""
    for i in range(n):
        vector[i] += amount * responses[pair * n + i]


@kernel
def project(
    normals: Array,
    responses: Buffer,
    values: Buffer,
    allowed: Buffer,
    vector: Buffer,
    pushes: Buffer,
) -> None:
    """Move `vector` as little as the mass matrix allows, until no allowed pair's value is negative.

    The vector is a position, a velocity or an acceleration, and `values` (p) are the gaps or
    their rates that it gives. `pushes` (p) receives the multipliers. This is an active-set method.
    """
    pairs, n = normals.shape
    active, size = indices(vector, pairs), 0
    matrix, solution = scratch(vector, pairs * pairs), scratch(vector, pairs)
    for _ in range(3 * pairs + 1):
        for a in range(size):
            solution[a] = -values[active[a]]
            for b in range(a + 1):
                matrix[a * size + b] = along(normals[active[a]], tail(responses, active[b] * n))
            matrix[a * size + a] *= 1.0 + _NEGLIGIBLE  # Two pairs may share a normal.
        factor(matrix, size)
        solve(matrix, solution, size)
        pulling = -1
        for a in range(size):
            if plain(solution[a]) < 0.0:
                pulling = a
        if pulling >= 0:
            size -= 1
            active[pulling] = active[size]
            continue
        for pair in range(pairs):
            pushes[pair] = 0.0
        for a in range(size):
            pushes[active[a]] = solution[a]
        worst = _most_violated(normals, responses, values, allowed, pushes)
        if worst < 0:
            break
        active[size] = worst
        size += 1
    for pair in range(pairs):
        push(responses, pair, pushes[pair], vector, n)


@kernel
def _most_violated(
    normals: Array, responses: Buffer, values: Buffer, allowed: Buffer, pushes: Buffer
) -> int:
    pairs, n = normals.shape
    worst, lowest = -1, -_NEGLIGIBLE
    for pair in range(pairs):
        if allowed[pair] and plain(pushes[pair]) == 0.0:
            value = plain(values[pair])
            for other in range(pairs):
                if plain(pushes[other]) > 0.0:
                    value += plain(pushes[other] * along(normals[pair], tail(responses, other * n)))
            if value < lowest:
                worst, lowest = pair, value
    return worst
