"""Fitting equations that were given."""
