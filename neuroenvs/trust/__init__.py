"""Measuring how far a twin can be trusted, and saying so."""
