"""Reading recordings. A format gives channels, and `read` selects, converts, splits, resamples."""
