from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from neuroenvs.models.bodies.tree import Tree
from neuroenvs.models.inertia import about_centre, body
from neuroenvs.render.anatomy import joint_places, unit_axes
from neuroenvs.render.camera import Camera
from neuroenvs.render.picture import picture
from neuroenvs.render.scene import ACTION, BODY, HEIGHT, WIDTH, Frame
from neuroenvs.render.skeleton import SkeletonScene
from tests.robots import KINDS, robot
from tests.trees import exact_twin


def drawn(tree, ranges, q, colour=BODY):
    """Which pixels above the legend have about this colour."""
    frame = Frame(np.r_[q, q][None], np.zeros(0), np.ones(len(q)), np.zeros((1, 0), bool), 0, "")
    return np.isclose(picture(SkeletonScene(tree, ranges), frame)[:-30], colour, atol=30).all(
        axis=2
    )


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_a_trees_usual_picture_and_follows_the_state(kind):
    twin = exact_twin(robot(kind, 3))
    env = gym.make("NeuroTwin-v0", twin=twin, render_mode="rgb_array").unwrapped
    assert isinstance(env.setup.scene, SkeletonScene)
    images = []
    for state in twin.card.state_range:
        env.reset(options={"state": state})
        env.step(np.ones(twin.spec.actions))
        env.show_prediction(twin.card.starts)
        images.append(env.render())
    assert (images[0] != images[1]).any(axis=2).sum() > 1000


def test_it_ignores_the_unit_of_length_and_where_on_its_axis_a_hinge_is():
    tree, ranges = exact_twin(robot("branched", 3, 5)).tree, np.outer([-1, 1], np.ones(5))
    shifts = np.random.default_rng(0).normal(0, 5, (5, 1)) * unit_axes(tree)
    offsets = tree["offsets"] + shifts - np.vstack([shifts, np.zeros(3)])[list(tree.parents)]
    bodies = zip(map(about_centre, tree["inertias"]), shifts, strict=True)
    inertias = [body(mass, 1e3 * (c - shift), inertia) for (mass, c, inertia), shift in bodies]
    other = tree.changed(offsets=1e3 * offsets, inertias=inertias)
    ours, theirs = (drawn(t, ranges, np.full(5, 0.5)) for t in (tree, other))
    assert (ours != theirs).sum() < 0.05 * ours.sum()
    assert not joint_places(replace(other, names=tuple("abcde"))).any()


@pytest.mark.parametrize("slides", [False, True])
def test_one_massless_joint_that_never_moved_is_drawn(slides):
    tree = Tree.of([-1], [slides], [0], gravity=0)
    assert drawn(tree, np.zeros((2, 1)), np.zeros(1), ACTION).any()


@pytest.mark.parametrize("seed", range(3))
def test_camera_holds_everything_with_gravity_down_and_shadows_beneath(seed):
    turn = Rotation.random(random_state=seed)
    points = turn.apply(np.random.default_rng(seed).normal(7, [1, 5, 0.2], (100, 3)))
    camera = Camera.framing(points, gravity := turn.apply([0, -3, 0]))
    pixels = camera.pixels(points)
    assert ((pixels > 0) & (pixels < [WIDTH, HEIGHT])).all()
    assert (camera.pixels(camera.shadow(points))[:, 1] > pixels[:, 1]).all()
    right, down = camera.pixels(camera.centre + gravity) - camera.pixels(camera.centre)
    assert abs(right) < 1e-9 < down
