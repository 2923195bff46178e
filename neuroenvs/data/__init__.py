"""What twins learn from: trajectories, and the ways to get them."""
