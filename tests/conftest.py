"""Fixtures that several folders of tests share."""

import gc
import multiprocessing
import os

# Tests run in several processes, which would fight over the cores with threads of their own.
for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(_name, "1")
os.environ["SDL_VIDEODRIVER"] = "dummy"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Each of its programs runs only a few times.

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from tests.cases import CASES  # noqa: E402

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("slow"))
    multiprocessing.set_start_method(None, force=True)  # Importing TorchRL chose the slowest.
    gc.freeze()  # Or each collection walks through all that the libraries have imported.


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    """Every id, with NeuroTwin-v0 once for a twin of logs and once for a clone."""
    return request.param
