"""The two papers' models and optimisers. Nothing imports them: `fit` finds them by name."""
