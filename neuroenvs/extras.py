"""The optional dependencies, and the one error that says how to install a missing one."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

_EXTRAS = {
    "cuda": "cuda",
    "h5py": "hdf5",
    "jax": "jax",
    "minari": "minari",
    "mujoco": "robots",
    "rosbags": "ros",
    "rsl_rl": "rsl-rl",
    "stable_baselines3": "sb3",
    "torch": "torch",
}
"""The extra in pyproject.toml that brings each package."""


def remedy(package: str) -> str:
    """Say how to install a package, as the end of a sentence."""
    return f"run `pip install '.[{_EXTRAS[package]}]'` in the source folder of neuroenvs"


def missing(package: str, purpose: str) -> ImportError:
    """Make the error for a purpose that needs a package which is absent."""
    text = f"{purpose} needs {package}, which is not installed: {remedy(package)}"
    return ModuleNotFoundError(text, name=package)


@contextmanager
def needed_for(purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional package into the error that names its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        raise missing(package, purpose) from None


def require(module: str, purpose: str) -> Any:
    """Import a module of an optional package, or raise the error that names its extra."""
    with needed_for(purpose):
        return import_module(module)


def available(package: str) -> bool:
    """Tell whether a package can be imported. That imports it, so ask only just before its use."""
    try:
        import_module(package)
    except ImportError:
        return False
    return True
