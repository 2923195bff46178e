"""Simulated logs of a two-link arm, which `scripts/simulate_logs.py` writes."""
