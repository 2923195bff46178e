"""True systems: an equation beside a frozen dataclass of its parameters, a file each."""
