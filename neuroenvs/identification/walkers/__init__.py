"""Fitting a floating tree with feet: from logs with a robot file, or from a black box."""
