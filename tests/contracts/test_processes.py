"""Promises about imports, workers and signals, each checked over every id in a new process."""

import json
import signal
import subprocess
import sys

import pytest

from tests.cases import CASES, python

START = f"""
import sys, gymnasium as gym, neuroenvs
CASES = {json.dumps(list(CASES.values()))}
def stepped(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    return env.step(env.action_space.sample())[0]
"""


def test_stepping_imports_neither_torch_nor_pygame():
    code = """
for i, k in CASES:
    stepped(gym.make(i, **k))
print({"torch", "pygame"} & set(sys.modules))
"""
    assert python(START + code).strip() == "set()"


@pytest.mark.gymnasium
def test_module_prefix_registers_the_ids():
    assert "Box" in python(
        "import gymnasium as gym; print(gym.make('neuroenvs:NeuroPendulum-v0').action_space)"
    )


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_run_after_the_parent_has_used_torch_and_threads(context):
    python(
        START
        + f"""
import torch
torch.set_num_threads(2)
torch.ones(500, 500) @ torch.ones(500, 500)
for i, k in CASES[:: {4 if context == "spawn" else 1}]:  # A new interpreter takes a second.
    stepped(gym.make_vec(i, 600, threads=2, **k))
    workers = gym.make_vec(i, 1, "async", {{"context": "{context}"}}, **k)
    assert (stepped(workers) == stepped(gym.make_vec(i, 1, **k))).all()
    workers.close()
"""
    )


def test_threaded_env_goes_on_in_a_forked_child():
    python(
        START
        + """
import multiprocessing
for i, k in CASES:
    stepped(env := gym.make_vec(i, 600, threads=2, **k))
    child = multiprocessing.get_context("fork").Process(target=stepped, args=[env], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
"""
    )


def test_offscreen_render_starts_no_display_and_keeps_sigterm():
    code = (
        START
        + """
import time
for i, k in CASES:
    stepped(env := gym.make(i, render_mode="rgb_array", **k))
    env.render()
import pygame
print(pygame.display.get_init(), pygame.mixer.get_init(), flush=True)
time.sleep(100)
"""
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as child:
        line = child.stdout.readline()
        child.terminate()
        assert child.wait(20) == -signal.SIGTERM
    assert line.split() == ["False", "None"]
