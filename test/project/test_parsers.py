"""A slice of the damaged inputs. `support/parsers.py` says how to run more."""

import functools
import json

import pytest

import tilewright as tw
from support import parsers
from tilewright.tools import tool

PARSERS = parsers.PARSERS | {
    # Fixed files, so that a new lit test does not change what each seed gives.
    "ir_file": functools.partial(parsers.ir_file, pattern="passes/*/matmul.mlir")
}


@pytest.mark.costly
@pytest.mark.parametrize("name", PARSERS)
def test_any_input_gives_a_result_or_an_error(name):
    assert any([parsers.attempt(PARSERS[name], seed) for seed in range(80)])  # noqa: C419


def test_a_pipeline_that_is_not_text(capfd):
    assert tool.run(["--pass-pipeline=canonicalize{max-iterations=\udcff}"]) == 1
    assert "error: cannot run 'canonicalize" in capfd.readouterr().err


@pytest.mark.parametrize("trial", [[], {"config": {}}, {"config": {}, "dropped": ""}])
def test_a_tuning_file_with_a_bad_trial(tmp_path, trial):
    result = {"name": "k", "card": "c", "sizes": {}, "level": "full", "config": {}, "key": "0"}
    results = [result | {"trials": [trial]}]
    document = {"format": "tilewright-tuning", "version": 1, "results": results}
    (tmp_path / "file").write_text(json.dumps(document))
    with pytest.raises(tw.Error, match="a trial needs"):
        tw.tuning.load(tmp_path / "file")
