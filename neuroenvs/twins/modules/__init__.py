"""Twins as torch modules, for training and for differentiating through them."""
