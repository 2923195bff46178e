"""Runs the benchmarks, stores their figures, and writes the results page from those."""
