"""Ctrl-C ends a fit at once, wherever it comes, and loses no twin."""

import contextlib
import signal
import time

import numpy as np
import pytest

import neuroenvs
from neuroenvs import fitting
from neuroenvs.interrupts import interruptible
from neuroenvs.trust import finish
from tests.cases import fit, random_chain


@pytest.mark.parametrize("reported", [None, NotImplementedError])
def test_an_interrupt_that_a_library_swallows_or_renames_still_ends_the_block(reported):
    with interruptible() as interruption:
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        if reported:
            raise reported
        for _ in range(3000):
            time.sleep(0.01)
        pytest.fail("the block went on")
    assert interruption.happened
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_other_errors_pass_and_a_finished_block_is_not_interrupted():
    with pytest.raises(ZeroDivisionError), interruptible():
        _ = 1 / 0
    with interruptible(0.01) as interruption:
        pass
    time.sleep(0.4)
    assert not interruption.happened


@pytest.fixture(scope="module")
def data():
    return neuroenvs.sample(random_chain(0, links=1), 500, max_state=0.5)


def interrupt(*_):
    signal.raise_signal(signal.SIGINT)


def test_before_any_model_there_is_a_linear_twin(data, monkeypatch):
    monkeypatch.setattr(fitting, "search", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        twin = fit(data)
    assert twin.card.model == "linear"
    assert neuroenvs.strict_error(twin, data) < 0.1


def test_a_twin_whose_checks_never_end_is_returned_unchecked(data, monkeypatch, tmp_path):
    calls = []

    def endless(*_):
        calls.append(None)
        if len(calls) == 1:
            interrupt()
        for _ in range(3000):
            time.sleep(0.01)

    monkeypatch.setattr(finish, "with_verdict", endless)
    monkeypatch.setattr(fitting, "_CHECKING_SECONDS", 0.1)
    with pytest.warns(UserWarning, match="interrupted"):
        fit(data).save(tmp_path / "twin")
    twin = neuroenvs.load(tmp_path / "twin")
    assert (twin.verdict, twin.card.model, len(calls)) == ("unchecked", "lagrangian", 2)
    assert neuroenvs.strict_error(twin, data) < 1e-3
    assert np.ptp(twin.card.action_range) > 19
