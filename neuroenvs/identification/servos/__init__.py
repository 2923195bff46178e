"""Fitting machines whose actions are targets for their joints."""
