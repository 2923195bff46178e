"""Parts that add a force to a mechanism."""
