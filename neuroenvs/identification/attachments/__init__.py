"""Finding the parts to attach to a mechanism: elements with a state, and learned forces."""
