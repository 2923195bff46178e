"""True systems: a frozen dataclass of parameters beside its kernel, a file each."""
