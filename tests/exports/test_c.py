import ctypes
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import neuroenvs
from neuroenvs.cli.main import main
from neuroenvs.exports.c import c_files
from neuroenvs.models.mechanism import Linkage
from tests.cases import FORMATS, LOG_TWIN, fit
from tests.robots import robot
from tests.trees import exact_twin

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def compiled(twin, folder):
    (folder / "twin.c").write_text(c_files(twin).source, encoding="ascii")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "twin.c", "-o", "twin.so", "-lm"], cwd=folder, check=True)
    return ctypes.CDLL(folder / "twin.so")


def assert_agrees(twin, library, states, actions):
    n, m = twin.spec.states, twin.spec.actions
    for x, u in zip(states, actions, strict=True):
        after, a, b = x.copy(), np.empty((n, n)), np.empty((n, m))
        library.twin_step(after.ctypes, u.ctypes, after.ctypes)
        library.twin_jacobians(x.ctypes, u.ctypes, a.ctypes, b.ctypes)
        np.testing.assert_allclose(after, twin.step(x, u), atol=1e-9)
        assert np.isfinite(a).all()
        if twin.spec.pairs < 2 or np.diff(x[: twin.spec.coordinates]).min() > 1e-9:  # No kink.
            ours = twin.differentiate(x[None], u[None])[0, :n]
            np.testing.assert_allclose(np.hstack([a, b]), ours, 0, 1e-4)
        if isinstance(twin.body, Linkage):
            wanted, found = np.cos(x[: twin.spec.coordinates]), np.empty(m)
            library.twin_inverse(x.ctypes, wanted.ctypes, found.ctypes)
            np.testing.assert_allclose(found, twin.inverse(x, wanted), atol=1e-8)
    assert hasattr(library, "twin_inverse") == isinstance(twin.body, Linkage)


def test_step_and_jacobians_agree(point, tmp_path):
    model, x, u = point
    if not isinstance(model, neuroenvs.Twin):
        pytest.skip("only twins are exported")
    assert_agrees(model, compiled(model, tmp_path), x, u)
    assert "alloc(" not in (tmp_path / "twin.c").read_text()


def test_tree_agrees(tmp_path):
    twin = exact_twin(robot("crane", 1, 3))
    states = twin.card.starts
    assert_agrees(twin, compiled(twin, tmp_path), states, np.ones((len(states), 1)))


def test_twin_with_no_actions(tmp_path):
    phase = 0.1 * np.arange(200)
    twin = fit(neuroenvs.Trajectories.from_arrays(np.c_[np.sin(phase), np.cos(phase)], dt=0.1))
    assert_agrees(twin, compiled(twin, tmp_path), np.eye(2), np.zeros((2, 0)))


def test_names_stay_text(tmp_path):
    names = ['"}; int x = 1/0; /*', "*/ θ\n#error", "??/", "{0}\\"]
    twin = neuroenvs.load(LOG_TWIN)
    library = compiled(replace(twin, card=replace(twin.card, source={"states": names})), tmp_path)
    found = (ctypes.c_char_p * 5).in_dll(library, "twin_state_names")
    assert list(found) == [*map(str.encode, names), None]


def test_a_papers_baseline_is_exported_too(tmp_path):
    twin = neuroenvs.load(FORMATS / "1" / "cd-lagrange.safetensors")
    states = twin.card.starts[:3]
    assert_agrees(twin, compiled(twin, tmp_path), states, np.zeros((3, twin.spec.actions)))


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("included", ["h", "c"])
def test_two_twins_serve_one_cpp_program(included, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["export", "NeuroBouncingBall-v0", "-o", "ball.c", "--prefix", "ball"])
    main(
        ["export", "NeuroPendulum-v0", "-o", "arm.c", "--prefix", "arm", "--target", "0,0,0,0,0,0"]
    )
    (tmp_path / "node.cpp").write_text(f"""
#include <cstdio>
#include "ball.{included}"
#include "arm.{included}"
int main() {{
  static arm_controller c;
  double x[BALL_STATES] = {{1, 0}}, u[ARM_ACTIONS] = {{0}}, reading[ARM_READINGS] = {{0.1}};
  ball_step(x, u, x);
  arm_reset(&c);
  int acted = arm_control(&c, reading, u);
  std::printf("%.17g %d %g %s", x[0], acted, u[0], arm_state_names[0]);
}}""")
    objects = ["ball.o", "arm.o"] * (included == "h")
    if objects:
        subprocess.run(["cc", "-c", "ball.c", "arm.c"], check=True)
    subprocess.run(["c++", "-Wall", "-Werror", "-pedantic", "node.cpp", *objects], check=True)
    height, acted, torque, name = subprocess.check_output("./a.out", text=True).split()
    assert float(height) == pytest.approx(1 - 9.81 * 0.02**2 / 2, abs=1e-6)
    assert (acted, float(torque) < 0, name) == ("1", True, "q1")


def test_a_prefix_must_be_a_name():
    with pytest.raises(ValueError, match="--prefix must be"):
        c_files(neuroenvs.load(LOG_TWIN), "a;b")
