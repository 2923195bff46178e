"""Learned dynamics. Nothing here imports torch except the `modules` package."""
