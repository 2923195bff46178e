import pytest

from neuroenvs.cloning.settings import SETTINGS


@pytest.fixture(scope="module", autouse=True)
def _small_batches():
    """These envs are tiny, so their policies need a quarter of the usual imagined steps."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"envs": 128, "minibatch": 512, "batch": 128}.items():
            patch.setitem(vars(SETTINGS), name, value)
        yield
