"""The numerical core that true systems and twins share, compiled by numba.

A kernel is written once, over a generic *number*. The drivers in `batch` compile it for
`lanes` (eight states at a time in vector registers) or plain floats to step, and for `dual`
numbers to differentiate.
"""
