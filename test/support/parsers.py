"""Gives our parsers damaged input. Each must give a result or a `tw.Error`.

cd test && python -m support.parsers FIRST LAST [PARSER ...] [--jobs N]
"""

import argparse
import contextlib
import functools
import io
import json
import math
import os
import random
import re
import tempfile
import traceback
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import numpy as np

import tilewright as tw
import tilewright.language as tl
from support import runtime_kernels, workers
from support.mutations import mutated, mutated_bytes, mutated_json
from tilewright import ein
from tilewright.backends.cuda.backend import Cuda
from tilewright.cache import store
from tilewright.compiler.compiler import Compiler
from tilewright.core.timings import Stage, Timings
from tilewright.ir.context import mlir_context
from tilewright.runtime.passed import Passed
from tilewright.tools import command, tool
from tilewright.tools.pipelines import parse_pipeline
from tilewright.tools.plugins import load_own_passes
from tilewright.tuning import records, tuner

LIT = Path(__file__).parents[1] / "lit"


def _summed(*shapes):
    return lambda text: ein.sum(text, *map(np.ones, shapes))


EXPRESSIONS = {
    "a [b] c -> c a": _summed((2, 3, 4)),
    "b... (h [2]) ([r] 2)": _summed((2, 4, 6)),
    "(s [2])... -> s...": _summed((4, 6)),
    "a (b + c), d -> (d a), (c b 1)": lambda t: ein.id(t, np.ones((2, 5)), np.ones(3), b=2),
    "a b, a c -> a (b + c)": lambda text: ein.id(text, np.ones((2, 3)), np.ones((2, 4))),
    "(a b) ... -> ... b 2 a": lambda text: ein.id(text, np.ones((6, 2)), a=2),
    "m [k], [k] n -> m n": lambda text: ein.dot(text, np.ones((2, 3)), np.ones((3, 2))),
    "a a b, b -> b a": lambda text: ein.add(text, np.ones((2, 2, 3)), np.ones(3)),
    "[h w] c, p [2] -> p c": lambda t: ein.get_at(t, np.ones((2, 3, 2)), np.ones((4, 2), int)),
    "b... [d], [d] -> b... [d]": lambda text: tw.kernel(text)(lambda x, w: x * tl.sum(w))(
        np.ones((2, 2, 3)), np.ones(3)
    ),
}


def expression(choose, folder):
    text, call = choose.choice(list(EXPRESSIONS.items()))
    text = mutated(choose, text, ["...", "[", "]", "(", ")", "+", ",", "->", "1", "0", "z"])
    # A valid expression may ask for a result of any size.
    return text, lambda: re.search(r"\b\d{3,15}\b", text) or call(text)


PIPELINES = (
    "builtin.module(tile-inline,tile-tiling{tiles=m:64,n:32},func.func(cse,tile-simplify))",
    "any(canonicalize{max-iterations=3 region-simplify=normal},any(cse)),tile-pipeline",
    "tile-tiling{tiles='m:8' resident=m},tile-schedule{band=8 persistent=true},tile-fuse",
)


def pipeline(choose, folder):
    load_own_passes()
    text = mutated(choose, choose.choice(PIPELINES), ["func.func", "{", "(", "=", "tile.grid"])

    def parse():
        with mlir_context():
            parse_pipeline(text)

    return text, parse


REPORT = """
  ----Wall Time----  ----Name----
    0.5000 ( 50.0%)  Inliner
    0.2000 ( 20.0%)    'tt.func' Pipeline
   ---User Time---   --System Time--   --User+System--   ---Wall Time---  --- Name ---
   0.3000 (100.0%)   0.0000 (  nan%)   0.5000 (100.0%)   3.0000 (100.0%)  DAG->DAG #2
   0.1000 (100.0%)   0.1000 (100.0%)   1.0000 (100.0%)   1.0000 (100.0%)  Total
"""


def timing_report(choose, folder):
    text = mutated(choose, REPORT)
    return text, Timings([Stage("stage", 1, 1, 2, (), text)]).summary


@functools.cache
def _tuned():
    """A tuner for some call, and a file's contents with a result for it."""
    kernel, x = runtime_kernels.increment(), tw.spec(1000, tw.float32)
    call, timer = kernel._call(Passed.of((x,), {})), mock.Mock()
    timer.name = "card"
    config = {"tiles": dict.fromkeys(call.kernel.profile.tile_names, 64), "warps": 2}
    trials = [{"config": config, "microseconds": 2.5}, {"config": {}, "dropped": "why"}]
    make = functools.partial(tuner.Tuner, call, kernel._choices, Compiler(Cuda()), timer)
    result = {"name": "k", "card": "card", "sizes": {"n": 1024}, "level": "full"}
    result |= {"config": config, "trials": trials, "key": make()._key}
    return make, {"format": "tilewright-tuning", "version": 1, "results": [result]}


def tuning_file(choose, folder):
    make_tuner, document = _tuned()
    if choose.random() < 0.7:
        data = json.dumps(mutated_json(choose, document)).encode()
    else:
        data = mutated_bytes(choose, json.dumps(document).encode())

    def use():
        (folder / "tuned.json").write_bytes(data)
        with mock.patch.object(records, "_loaded", {}):
            tw.tuning.load(folder / "tuned.json")
            tw.tuning.save(folder / "again.json")
            command.main(["tuning", "list"])
            make_tuner().pick(lambda candidate: None)

    return data, use


def cache_entry(choose, folder):
    """An entry has a checksum, so a changed one must be a miss."""
    store.write("kernel", "key", {"name": "k"}, [b"first\n", b"", b"second"])
    path, whole = store._path("kernel", "key"), store.read("kernel", "key")
    data = mutated_bytes(choose, original := path.read_bytes())

    def read():
        path.write_bytes(data)
        assert store.read("kernel", "key") == (whole if data == original else None)
        assert command.main(["cache", "list"]) == 0

    return data, read


@functools.cache
def _lit_cases(pattern):
    """The parts of the lit tests that are valid, each with the passes that run on it."""
    cases = []
    for path in sorted(LIT.glob(pattern)):
        text = path.read_text()
        runs = re.findall(r"RUN: tile-opt ([^|\n]*)", text)
        flags = re.findall(r"--(?:tile-|convert-)\S+", runs[0].replace("'", "")) if runs else []
        for part in text.split("// -----"):
            if "expected-error" not in part and "func.func" in part:
                cases.append((re.sub(r"(?m)^\s*(//.*)?\n", "", part), flags))
    return cases


def ir_file(choose, folder, pattern="[dp]*/**/*.mlir"):
    text, flags = choose.choice(_lit_cases(pattern))
    text = mutated(choose, text, ["i1", "i8", "i32", "i64", "f16", "f32", "f64", "index", "unit"])
    flags = choose.choice([flags, flags, ["--tile-pipeline"]])

    def run():
        (folder / "in.mlir").write_bytes(text.encode(errors="surrogatepass"))
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            files = [str(folder / "in.mlir"), "-o", os.devnull]
            status = tool.run([*files, *flags, "--print-traceback"])
        assert "internal error" not in printed.getvalue(), printed.getvalue()
        if status:
            assert ": error: " in printed.getvalue()
            raise tw.Error("refused")

    return f"// {' '.join(flags)}\n{text}", run


PARSERS = {
    parser.__name__: parser
    for parser in (expression, pipeline, timing_report, tuning_file, cache_entry, ir_file)
}


def attempt(parser, seed):
    """Whether the input of `seed` was accepted. Any other failure has that input as a note."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TILEWRIGHT_CACHE_DIR=folder),
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")),
    ):
        given, parse = parser(random.Random(seed), Path(folder))
        try:
            parse()
        except tw.Error as error:
            print(error)  # Showing it reads the file that it names.
            return False
        except Exception as error:
            error.add_note(given if isinstance(given, str) else repr(given))
            raise
    return True


def _outcome(item):
    try:
        return "accepted" if attempt(PARSERS[item[0]], item[1]) else "refused", None
    except Exception as error:
        report = "".join(traceback.format_exception(error))
        return " ".join(re.findall(r'File ".*/(\S+)", line (\d+)', report)[-1]), report


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed")
    parser.add_argument("parsers", nargs="*", help=f"any of {', '.join(PARSERS)}")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    options = parser.parse_args()
    seeds, counts, faults = range(options.first, options.last + 1), Counter(), defaultdict(list)
    items = [(name, seed) for name in options.parsers or PARSERS for seed in seeds]
    for (name, seed), result in workers.results(_outcome, items, options.jobs, math.inf, 20):
        outcome, report = (str(result), "") if isinstance(result, workers.Lost) else result
        counts[name, outcome if report is None else "faults"] += 1
        if report is not None:
            faults[name, outcome].append(seed)
            if len(faults[name, outcome]) == 1:
                report = report.encode(errors="backslashreplace").decode()
                print(f"== {name}, seed {seed}: {outcome}\n{report}", flush=True)
    for (name, outcome), count in sorted(counts.items()):
        print(f"{name}: {count} {outcome}")
    for (name, outcome), failed in faults.items():
        print(f"{name}: {outcome}: seeds {failed[:20]}")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
