"""The main part of a model: what moves, and by which law."""
