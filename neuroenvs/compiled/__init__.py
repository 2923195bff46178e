"""The numerical methods that true systems and twins share, written as programs for a `Code`."""
