"""Checks many random kernels, and shrinks each one that fails.

cd test && python -m support.fuzz FIRST LAST [--gpu] [--compile]
"""

import argparse
import re
import traceback

import numpy as np

from support.backends import Gpu, Interpreter
from support.programs import Case


def check(case, backend):
    """Compare a back end with NumPy if the case has no overhang, and else with the interpreter."""
    kernel, actual, expected = case.kernel(), case.arguments(), case.arguments()
    backend.run(kernel, **actual)
    if not case.has_grid:
        case.run_with_numpy(expected)
    else:
        kernel(**expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], 2e-5, 1e-4, True, f"wrong {name}")


def failure(case, backend):
    """What went wrong, in words that stay the same as a case shrinks, and the whole report."""
    try:
        check(case, backend)
    except Exception as error:
        report = "".join(traceback.format_exception(error, limit=-4))
        summary = getattr(error, "message", str(error)).replace("\n", " ")
        culprit = re.search(r"\S+ changed|after \S+:|wrong out", summary)
        return culprit[0] if culprit else re.sub(r"\d+", "", summary)[:30], report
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed")
    parser.add_argument("--gpu", action="store_true", help="run on the GPU")
    parser.add_argument("--compile", action="store_true", help="also compile each to a cubin")
    options = parser.parse_args()
    backend = Gpu() if options.gpu else Interpreter(compiles=options.compile)
    failed = {}
    for seed in range(options.first, options.last + 1):
        symptom, _ = failure(case := Case.random(seed), backend)
        if symptom is not None:
            failed.setdefault(symptom, []).append(seed)
            if len(failed[symptom]) == 1:
                print(*shrink(case, backend), sep="\n", flush=True)
    for symptom, seeds in failed.items():
        print(f"{symptom}: seeds {seeds}")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
