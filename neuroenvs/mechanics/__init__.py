"""Equations with their parameters left open, which true systems and twins fill in."""
