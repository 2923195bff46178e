"""The data file: each run's figures, with the code, the machine and the peers that gave them."""

import ast
import hashlib
import json
import os
import platform
import re
import subprocess
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness.catalogue import ROOT, Benchmark, Case

Row = dict[str, Any]


@dataclass(frozen=True)
class Record:
    """One run. Its figures are current while `code` is the package's `code_digest`."""

    benchmark: str
    seed: int
    case: Case
    rows: list[Row]
    seconds: float
    date: str
    commit: str
    code: str
    machine: str
    peers: dict[str, str]


class Records:
    """The latest record of each run. Each change is written at once, so that a run can resume."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._read()

    def _read(self) -> None:
        stored = json.loads(self._path.read_text()) if self._path.exists() else []
        self._records = {
            _key(each["benchmark"], each["seed"], each["case"]): Record(**each) for each in stored
        }

    def find(self, name: str, seed: int, case: Case) -> Record | None:
        return self._records.get(_key(name, seed, case))

    def of(self, benchmark: Benchmark, code: str, quick: bool = False) -> list[Record]:
        """A benchmark's records, all of one version of the code: this one, or else the latest."""
        found = [self.find(benchmark.name, *run) for run in benchmark.runs(quick)]
        records = [record for record in found if record]
        if records and code not in {record.code for record in records}:
            code = max(records, key=lambda record: record.date).code
        return [record for record in records if record.code == code]

    def add(self, record: Record) -> None:
        self._read()  # Another command may have added to the file.
        self._records[_key(record.benchmark, record.seed, record.case)] = record
        lines = (
            json.dumps(asdict(self._records[key]), ensure_ascii=False)
            for key in sorted(self._records)
        )
        draft = self._path.with_suffix(".tmp")
        draft.write_text("[\n" + ",\n".join(lines) + "\n]\n")
        draft.replace(self._path)


def _key(name: str, seed: int, case: Case) -> tuple[str, int, str]:
    return name, seed, json.dumps(case, sort_keys=True)


def code_digest(root: Path = ROOT) -> str:
    """A hash of the package's code and shipped twins. Comments and docstrings do not change it."""
    digest = hashlib.sha256()
    paths = {
        path.resolve()
        for folder in ("neuroenvs", "agents")
        for pattern in ("*.py", "*.safetensors")
        for path in (root / folder).rglob(pattern)
    }
    for path in sorted(paths):
        content = path.read_bytes()
        digest.update(_statements(content).encode() if path.suffix == ".py" else content)
    return digest.hexdigest()[:12]


@cache  # The digest is checked after every run, while the next one may be timed.
def _statements(source: bytes) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                line
                for line in body
                if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return ast.unparse(tree)


def commit() -> str:
    """The checkout's commit, marked if the code under measurement differs from it."""

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
        return done.stdout.strip()

    changed = git("status", "--porcelain", "neuroenvs", "agents", "scripts")
    return (git("rev-parse", "--short", "HEAD") or "unknown") + "-dirty" * bool(changed)


def machine() -> str:
    """The processor, its widest vector instructions and its cores."""
    info = path.read_text() if (path := Path("/proc/cpuinfo")).exists() else ""
    name = re.search(r"model name\s*: (.*)", info)
    vectors = "AVX-512" if "avx512f" in info else "AVX2" if "avx2" in info else platform.machine()
    cores = f"{os.cpu_count()} cores"
    return f"{name[1] if name else platform.processor()} ({cores}, {vectors}, {platform.system()})"
