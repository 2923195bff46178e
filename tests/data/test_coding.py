"""Members of any space as rows, against Gymnasium's own `flatten`."""

import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate

from neuroenvs.data.coding import Coding

SPACES = [
    Box(-np.inf, 1.0, (2, 3)),
    Box(0.0, 1.0, ()),
    Box(-3, 9, (2,), np.int32),
    Box(-np.inf, np.inf, (2,), np.int64),
    Discrete(4, start=-1),
    MultiDiscrete([[2, 3], [4, 1]], start=[[0, 1], [2, 3]]),
    MultiBinary(3),
    MultiBinary([3]),
    Discrete(3, dtype=np.int32),
    Box(0, 255, (2,), np.uint8),
    MultiBinary([2, 2]),
]
SPACES += [Tuple(SPACES), Dict([("z", SPACES[4]), ("a", Tuple(SPACES[5:]))])]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_rows_are_flat_members_and_give_them_back(space):
    entry = json.loads(json.dumps(Coding.checked(space, "observation").described()))
    coding, batch = Coding.parse(entry["observation"], "observation"), batch_space(space, 5)
    assert coding.space == space
    batch.seed(0)
    rows, single = coding.rows(members := batch.sample())
    assert not single
    assert data_equivalence(coding.members(rows, single), members)
    for row, member in zip(rows, iterate(batch, members), strict=True):
        np.testing.assert_array_equal(row, flatten(space, member))
        assert coding.members(*coding.rows(member)) in space
