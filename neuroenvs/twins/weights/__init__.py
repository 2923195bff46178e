"""The shipped twins. `scripts/retrain.py` makes them."""
