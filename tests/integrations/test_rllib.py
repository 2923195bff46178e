"""Runs the released example of RLlib on a local cluster, in the environment with RLlib."""

import importlib.util
import os
import shutil

import pytest

from tests.cases import LOG_TWIN, python
from tests.pages import blocks

pytestmark = [
    pytest.mark.gymnasium,
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra rllib"),
]


def test_ppo_trains_with_remote_runners_that_cannot_see_the_twins_file(tmp_path):
    page = blocks("tests/released/docs/rl-libraries.md")
    (code,) = [code for _, code in page if "import ray" in code]
    shutil.copy(LOG_TWIN, tmp_path / "rig.safetensors")
    loaded = 'neuroenvs.load("rig.safetensors")'
    assert loaded in code
    code = code.replace(loaded, f'{loaded}; os.remove("rig.safetensors")')
    code = code.replace("ray.shutdown()", 'address = ray.nodes()[0]["NodeManagerAddress"]')
    checks = """
assert address == "127.0.0.1"
assert result["env_runners"]["num_env_steps_sampled"] >= 1200
assert result["env_runners"]["episode_len_mean"] == 150
assert result["fault_tolerance"]["num_healthy_workers"] == 2
"""
    # Without this file, Ray asks cloud metadata hosts where it runs, even with statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    # Workers at Ray's usual low priority would starve beside the other tests.
    variables = {"HOME": str(tmp_path), "RAY_worker_niceness": "0"}
    python(code + checks, cwd=tmp_path, env=os.environ | variables)
