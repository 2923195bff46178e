"""Fitting twins to data."""
