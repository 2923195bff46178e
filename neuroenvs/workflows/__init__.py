"""What needs envs, training and agents together."""
