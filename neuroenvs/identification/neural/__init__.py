"""Training a Lagrangian network to convergence, and growing it while that gains."""
