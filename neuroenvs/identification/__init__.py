"""Fitting twins to data.

Here an *error* is a share of the motion, and a *penalty* divides what a term gains in selection.
Generated systems and the benchmarks' real recordings guided the thresholds.
"""
