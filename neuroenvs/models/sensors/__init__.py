"""Parts that stand between a mechanism and its readings."""
