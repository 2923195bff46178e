"""Learned dynamics, and their files. Nothing here imports torch."""
