"""Finding hidden elements in a mechanism: lags, elastic joints, and friction with memory."""
