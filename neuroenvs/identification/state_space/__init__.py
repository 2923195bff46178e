"""Fitting a state-space model to any inputs and outputs."""
