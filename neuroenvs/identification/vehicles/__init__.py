"""The equations of vehicles, each with its first guess from data."""
