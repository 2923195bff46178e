"""Identifying a free body from its poses: its flight, then its shape, then its contacts."""
