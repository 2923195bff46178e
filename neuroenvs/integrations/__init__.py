"""Adapters for RL libraries. Each needs the extra of its name."""
