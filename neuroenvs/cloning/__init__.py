"""Twins of any Gymnasium env, with its reward and termination."""
