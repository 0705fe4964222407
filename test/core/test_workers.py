"""Processes that call functions of ours."""

import logging
import os
import signal
from functools import partial

import pytest

import tilewright as tw
from tilewright.core.targets import as_target
from tilewright.core.workers import Workers


def test_with_no_process_the_call_is_made_here():
    with Workers(0) as workers:
        assert workers.start(os.getpid)() == os.getpid()


@pytest.mark.costly
def test_results_and_errors_come_back_and_the_process_ends(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Using proxy settings', flush=True)")
    monkeypatch.syspath_prepend(tmp_path)
    with Workers(1) as workers:
        assert workers.start(partial(print, "noise", flush=True))() is None
        with pytest.raises(tw.Error, match="sm_1"):
            workers.start(partial(as_target, "sm_1"))()
        process = workers.start(os.getpid)()
    assert process != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


@pytest.mark.costly
def test_the_call_of_a_process_that_has_ended_is_made_here(caplog):
    with Workers(1) as workers, caplog.at_level(logging.INFO, "tilewright"):
        os.kill(workers.start(os.getpid)(), signal.SIGKILL)
        assert workers.start(os.getpid)() == os.getpid()
    assert "gave no result" in caplog.text
