"""One Env class and one VectorEnv class, over a pair of dynamics and task."""
