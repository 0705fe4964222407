"""Checks many random kernels, and shrinks one of each kind that fails.

cd test && python -m support.fuzz FIRST LAST [--dots | --gradients] [--gpu] [--compile] [--jobs N]
"""

import argparse
import gc
import importlib
import math
import os
import re
import time
import traceback
from collections import Counter, defaultdict

from support import workers
from support.backends import Gpu, Interpreter
from support.bodies import Body
from support.dots import Dots
from support.programs import Case
from support.spellings import Spelling

PATIENCE = 60
"""Seconds for one program, after which it counts as a hang."""


def random_case(seed, only=None):
    if only == "gradients":
        return importlib.import_module("support.differentials").Differential.random(seed)
    return (Dots if only == "dots" else {5: Spelling, 6: Body}.get(seed % 7, Case)).random(seed)


def failure(case, backend):
    """What went wrong, in words that stay the same as a case shrinks, and the whole report."""
    try:
        case.check(backend)
    except Exception as error:
        report = "".join(traceback.format_exception(error, limit=-4))
        summary = getattr(error, "message", str(error)).replace("\n", " ")
        culprit = re.search(r"\S+ changed|after \S+:|wrong out", summary)
        words = culprit[0] if culprit else re.sub(r"\d+", "", summary)[:30]
        return words or type(error).__name__, report
    return None, ""


def shrink(case, backend):
    (symptom, report), tried = failure(case, backend), {case.source}
    pending = case.smaller()
    while (other := next(pending, None)) is not None:
        if other.source not in tried:
            tried.add(other.source)
            if (result := failure(other, backend))[0] == symptom:
                case, report, pending = other, result[1], other.smaller()
    return case, report


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("first", type=int, help="the first seed")
    add("last", type=int, help="the last seed")
    for only, what in (("dots", "warp-specialised loops of dots"), ("gradients", "gradients")):
        add(f"--{only}", dest="only", action="store_const", const=only, help=f"check only {what}")
    add("--gpu", action="store_true", help="run on the GPU")
    add("--tight", action="store_true", help="leave no margin after an array, for a sanitizer")
    add("--compile", action="store_true", help="also compile each to a cubin")
    add("--jobs", type=int, default=1, help="how many processes, or 0 for only this one")
    add("--seconds", type=float, default=math.inf, help="when to stop, done or not")
    add("--longest", type=int, default=math.inf, help="skip expressions of more characters")
    add("--no-shrink", action="store_true", help="report failures as they are")
    return parser.parse_args()


def summarize(kinds, faults, seconds):
    print(f"{kinds.total()} programs in {seconds:.0f} s")
    for kind, count in kinds.most_common():
        print(f"{count:6} {kind}")
    print(f"{sum(map(len, faults.values()))} faults of {len(faults)} kinds")
    for symptom, failed in faults.items():
        print(f"{len(failed):6} {symptom}: seeds {sorted(failed)[:30]}")


def main():
    options, start = parse_options(), time.monotonic()
    deadline = start + options.seconds
    os.environ.setdefault("TILEWRIGHT_TUNING", "off")
    if options.gpu or options.only == "gradients":
        importlib.import_module("torch")  # Once, for all workers.
    gc.freeze()
    gc.set_threshold(50_000)

    def backend(seed):
        if options.gpu:
            return Gpu(margins=not options.tight)
        # An online softmax rounds its weights differently, and a dot of them can cancel.
        return Interpreter(
            compiles=options.compile, reparses=seed % 10 == 0, compares_passes=not options.only
        )

    def check(seed):
        case = random_case(seed, options.only)
        if isinstance(case, Case) and len(case.source) > options.longest:
            return None, None, ""
        symptom, report = failure(case, backend(seed))
        return case.kind, symptom, report

    def shrunk(seed):
        return "\n".join(map(str, shrink(random_case(seed, options.only), backend(seed))))

    def results(function, seeds, patience, spoils):
        if options.jobs:
            return workers.results(function, seeds, options.jobs, deadline, patience, spoils)
        return ((seed, function(seed)) for seed in seeds if time.monotonic() < deadline)

    kinds, faults = Counter(), defaultdict(list)
    seeds = range(options.first, options.last + 1)
    # A GPU's context is of no use after a bad access.
    for seed, result in results(check, seeds, PATIENCE, lambda result: options.gpu and result[1]):
        if isinstance(result, workers.Lost):
            result = random_case(seed, options.only).kind, str(result), ""
        kind, symptom, report = result
        kinds.update([kind] if kind else [])
        if symptom is not None:
            faults[symptom].append(seed)
            if len(faults[symptom]) == 1:
                print(f"seed {seed}: {symptom}\n{report}", flush=True)
    seconds = time.monotonic() - start
    firsts = [] if options.no_shrink else [failed[0] for failed in faults.values()]
    for _, report in results(shrunk, firsts, 5 * PATIENCE, lambda _: True):
        print(report, flush=True)

    summarize(kinds, faults, seconds)
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
