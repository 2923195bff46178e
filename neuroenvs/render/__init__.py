"""Pictures, videos and plots. Only `canvas` and `picture` load pygame when imported."""
