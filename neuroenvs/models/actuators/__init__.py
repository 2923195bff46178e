"""Parts that stand between an action and its effect."""
