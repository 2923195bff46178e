"""True systems and their learned twins as Gymnasium environments. Importing registers the ids."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from neuroenvs import extras
from neuroenvs.envs.registration import register

if TYPE_CHECKING:
    from neuroenvs.agents.excitation import excite
    from neuroenvs.cloning.loop import clone
    from neuroenvs.data.collection import CollectionError, collect
    from neuroenvs.data.logs.read import read_log
    from neuroenvs.data.sampling import sample
    from neuroenvs.data.trajectories import Trajectories
    from neuroenvs.dynamics import Dynamics
    from neuroenvs.exports.casadi import as_casadi
    from neuroenvs.exports.jax import as_jax as as_jax
    from neuroenvs.exports.torch import as_torch
    from neuroenvs.fitting import fit
    from neuroenvs.identification.errors import strict_error
    from neuroenvs.integrations.differentiable import DifferentiableEnv
    from neuroenvs.integrations.jax import JaxEnv as JaxEnv
    from neuroenvs.spaces import Spec
    from neuroenvs.trust.evaluation import evaluate
    from neuroenvs.twins.file import load
    from neuroenvs.twins.system import Parameter, System
    from neuroenvs.twins.twin import Twin

# Those that need JAX are left out, so that `import *` does not start it.
__all__ = [
    "CollectionError",
    "DifferentiableEnv",
    "Dynamics",
    "Parameter",
    "Spec",
    "System",
    "Trajectories",
    "Twin",
    "as_casadi",
    "as_torch",
    "clone",
    "collect",
    "evaluate",
    "excite",
    "fit",
    "load",
    "read_log",
    "sample",
    "strict_error",
]

# Each name loads on first use, so that making an env does not import torch.
_HOMES = {
    "DifferentiableEnv": "integrations.differentiable",
    "Dynamics": "dynamics",
    "JaxEnv": "integrations.jax",
    "Parameter": "twins.system",
    "Spec": "spaces",
    "System": "twins.system",
    "Trajectories": "data.trajectories",
    "Twin": "twins.twin",
    "as_casadi": "exports.casadi",
    "as_jax": "exports.jax",
    "as_torch": "exports.torch",
    "collect": "data.collection",
    "evaluate": "trust.evaluation",
    "excite": "agents.excitation",
    "fit": "fitting",
    "load": "twins.file",
    "read_log": "data.logs.read",
    "clone": "cloning.loop",
    "CollectionError": "data.collection",
    "sample": "data.sampling",
    "strict_error": "identification.errors",
}
_NEEDS = dict.fromkeys(["DifferentiableEnv", "as_torch", "clone"], "torch")
_NEEDS |= dict.fromkeys(["JaxEnv", "as_jax"], "jax")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'neuroenvs' has no attribute {name!r}")
    if name in _NEEDS and not extras.available(_NEEDS[name]):

        def absent(*args: Any, **kwargs: Any) -> Any:  # Only a call fails, so `import *` works.
            raise extras.missing(_NEEDS[name], f"`{name}`")

        return absent
    return getattr(import_module(f"neuroenvs.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES]


if (Path(__file__).parent / "agents").is_file():  # Git for Windows writes a link as a text file.
    __path__.append(str(Path(__file__).parents[1]))

register()
