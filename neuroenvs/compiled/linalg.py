"""Small symmetric positive definite systems, held row by row in the lower triangle of a buffer."""

from neuroenvs.compiled.jit import Buffer, kernel


@kernel
def factor(a: Buffer, n: int) -> None:
    """Overwrite `a` with L and 1/D, where a = L D Lᵀ and L has a unit diagonal."""
    for i in range(n):
        for j in range(i):
            total = a[i * n + j]
            for k in range(j):
                total -= a[i * n + k] * a[j * n + k]
            a[i * n + j] = total
        pivot = a[i * n + i]
        for j in range(i):
            scaled = a[i * n + j] * a[j * n + j]
            pivot -= scaled * a[i * n + j]
            a[i * n + j] = scaled
        a[i * n + i] = 1.0 / pivot


@kernel
def solve(factors: Buffer, b: Buffer, n: int) -> None:
    """Overwrite `b` with the solution, given the result of `factor`."""
    for i in range(1, n):
        total = b[i]
        for j in range(i):
            total -= factors[i * n + j] * b[j]
        b[i] = total
    for i in range(n - 1, -1, -1):
        total = b[i] * factors[i * n + i]
        for j in range(i + 1, n):
            total -= factors[j * n + i] * b[j]
        b[i] = total
