"""What a benchmark is given for one run."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import neuroenvs
from harness.catalogue import ROOT

RELEASE = "23dbbb9"
"""The commit of the previous release, which some benchmarks race against."""
_Size = TypeVar("_Size")


class Absent(Exception):
    """Something that a benchmark needs is not on this machine, so that it is skipped."""


@dataclass(frozen=True)
class Trial:
    """One run of a benchmark.

    Attributes:
        seed: For everything that is random in it.
        quick: Whether it only has to show that it runs, so that its figures mean nothing.
        recordings: The folder that holds a folder for each recording.
        scratch: A folder for files that other runs on the same code may reuse.
        images: The folder for the results page's pictures.
        stand_in: The file of a twin that takes the place of any fit or clone, in a quick run.
    """

    seed: int
    quick: bool
    recordings: Path
    scratch: Path
    images: Path
    stand_in: Path | None = None

    def rng(self) -> np.random.Generator:
        """A new generator, at the seed's start."""
        return np.random.default_rng(self.seed)

    def size(self, full: _Size, quick: _Size) -> _Size:
        return quick if self.quick else full

    def recording(self, name: str) -> Path:
        if not (folder := self.recordings / name).is_dir():
            raise Absent(f"there is no recording {name}/ in {self.recordings} (see --data)")
        return folder

    def fit(self, data: neuroenvs.Trajectories, model: Any = "auto", **keywords: Any) -> Any:
        """`neuroenvs.fit`. A quick run has no time to search, and so gets the first guess."""
        if self.stand_in:
            return neuroenvs.load(self.stand_in)
        hurry: dict[str, Any] = {"seconds": 1e-3} if self.quick else {}
        return neuroenvs.fit(data, model, progress=False, **(hurry | keywords))

    def shared_twin(self, name: str, train: Callable[[], neuroenvs.Twin]) -> neuroenvs.Twin:
        """A twin that is trained once, for all the runs that name it."""
        if self.stand_in:
            return neuroenvs.load(self.stand_in)
        if not (path := self.scratch / f"{name}.safetensors").exists():
            train().save(path)
        return neuroenvs.load(path)

    def release(self) -> Path:
        """A folder with the previous release's code."""
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise Absent(f"the previous release, commit {RELEASE}, is not in this checkout")
        (folder := self.scratch / "release").mkdir(exist_ok=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return folder

    def keep_to_one_core(self) -> None:
        """For races against peers that start threads of their own, as JAX and EnvPool do."""
        if hasattr(os, "sched_setaffinity") and not self.quick:
            os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
