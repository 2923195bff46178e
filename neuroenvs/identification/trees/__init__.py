"""Identifying a rigid tree: search for its geometry, regress on torques, then shoot."""
