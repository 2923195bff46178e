"""Fitting a mechanism that is a sum of terms."""
