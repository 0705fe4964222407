"""Time models of `transformers` under torch.compile, beside eager PyTorch and Inductor.

    python benchmarks/models.py                      sixteen rows, of ten architectures
    python benchmarks/models.py bert '*/training'    those of them that match
    python benchmarks/models.py swin/training        any architecture on any task, by its full name
    python benchmarks/models.py --tiny llama         tiny models, to try the command on a CPU

It writes models.json and models.md as it goes. Each row has a process. They compile side by side,
and then take turns to be timed. So for first calls as a user would see them, use --jobs 1.
With two cores or more for each row, a second process fills Inductor's cache meanwhile.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from importlib.metadata import version
from multiprocessing.connection import wait
from pathlib import Path

import rows
import torch
from architectures import ARCHITECTURES
from rows import OURS
from tasks import TASKS

ROWS = [
    *(f"{name}/training" for name in ("llama", "gpt2", "bert", "vit", "resnet")),
    *("llama/decoding", "bert/lengths"),
    *(f"{name}/inference" for name in ("llama", "gemma2", "mixtral", "bert", "t5", "whisper")),
    *(f"{name}/inference" for name in ("vit", "resnet", "convnext")),
]
CONTENDERS = OURS, "inductor", "eager"
TIMING_SECONDS = 60


def load_compilers(workers):
    """Both size their pools by the cores that they see."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:workers])
    importlib.import_module("tilewright.pytorch")
    os.sched_setaffinity(0, cores)
    importlib.import_module("torch._inductor.compile_fx")
    torch._inductor.config.compile_threads = workers
    torch.set_num_threads(1)


def work(name, options, cache, pipe):
    """It sends its entry as that grows, and None after each of its two phases.

    With no `pipe` it only fills Inductor's cache, for the process that compiles ours meanwhile.
    """
    for tool in ("TILEWRIGHT", "TRITON", "TORCHINDUCTOR"):
        os.environ[f"{tool}_CACHE_DIR"] = str(cache / name / tool.lower())
    (cache / name).mkdir(parents=True, exist_ok=True)
    load_compilers(options.workers)
    import measuring
    from model_measuring import Trial, Turns

    turns, helper, note = (
        Turns(cache / "turns"),
        Turns(cache / name / "turns"),
        cache / name / "note",
    )
    if pipe is None:
        with helper.taken():
            note.unlink(missing_ok=True)
            note.write_text(json.dumps(Trial(name, options, turns, id).compile("inductor")))
        return
    try:
        trial = Trial(name, options, turns, pipe.send)
        for backend in options.backends:
            with helper.taken() if backend == "inductor" else nullcontext():
                is_warm = options.has_helpers and backend == "inductor" and note.exists()
                trial.compile(backend, json.loads(note.read_text()) if is_warm else None)
        pipe.send(None)
        pipe.recv()
        trial.time()
    except Exception as error:
        pipe.send(measuring.failure(error))
    else:
        pipe.send(None)


class Job:
    def __init__(self, name, options, cache):
        context = multiprocessing.get_context("fork")  # This process never touches the GPU.
        self.name, self._processes = name, []

        def start(pipe):
            self._processes.append(context.Process(target=work, args=(name, options, cache, pipe)))
            self._processes[-1].start()

        if options.has_helpers:
            start(None)
        self.pipe, theirs = context.Pipe()
        start(theirs)
        theirs.close()

    def end(self):
        for process in self._processes:
            process.kill()
            process.join()


def finish_phase(jobs, seconds, record):
    """The jobs that come to the end of their phase in time. The others are ended."""
    busy, done, deadline = {job.pipe: job for job in jobs}, set(), time.monotonic() + seconds
    while busy and (pipes := wait(busy, max(deadline - time.monotonic(), 0))):
        for pipe in pipes:
            try:
                news = pipe.recv()
            except (EOFError, OSError):
                news = {"failed": "its process ended"}
            if news is None:
                done.add(busy.pop(pipe))
                continue
            record(busy[pipe].name, news)
            if "failed" in news:
                busy.pop(pipe).end()
    for job in busy.values():
        job.end()
        record(job.name, {"failed": f"it took over {seconds} s"})
    return [job for job in jobs if job in done]


def run(names, options, cache):
    versions = {name: version(name) for name in ("torch", "triton", "transformers")}
    settings = {name: getattr(options, name) for name in ("layers", "mode", "jobs", "dropout")}
    document = {"format": "tilewright-models", "version": 1, "versions": versions, **settings}
    document["rows"], start = {name: {} for name in names}, time.monotonic()

    def record(name, news):
        document["rows"][name] |= news
        (options.out / "models.json").write_text(json.dumps(document) + "\n")
        (options.out / "models.md").write_text(table(document))

    def say(text):
        print(f"{time.monotonic() - start:4.0f} s: {text}", file=sys.stderr, flush=True)

    for first in range(0, len(names), options.jobs):
        jobs = [Job(name, options, cache) for name in names[first : first + options.jobs]]
        try:
            ready = finish_phase(jobs, options.seconds, record)
            say(f"compiled {len(ready)} of {len(jobs)}")
            for job in ready:
                job.pipe.send("go")
                finish_phase([job], TIMING_SECONDS, record)
                job.end()
                say(line(job.name, document["rows"][job.name]))
        finally:
            for job in jobs:
                job.end()
    return document


def figures(entry, read):
    """What `read` finds for each contender, or None."""
    return [read(entry.get("contenders", {}).get(name, {})) for name in CONTENDERS]


def ratio(entry):
    ours, inductor, _ = figures(entry, lambda found: found.get("ms"))
    return inductor / ours if ours and inductor else None


def line(name, entry):
    def cell(read, form):
        return " / ".join("-" if x is None else format(x, form) for x in figures(entry, read))

    cells = [
        name,
        cell(lambda found: found.get("ms"), ".2f"),
        f"{ratio(entry):.2f}" if ratio(entry) else "-",
        cell(lambda found: found.get("peak_mb"), ".0f"),
        cell(lambda found: found.get("first_call_s"), ".1f"),
        cell(lambda found: [None, *found.get("errors", {}).values()][-1], ".4f"),
    ]
    return f"| {' | '.join(cells)} |"


def faults(entry, *, is_random):
    """Our error may be twice the larger of the others', and a little more."""
    contenders = entry.get("contenders", {})
    for who, found in {"the row": entry, **contenders}.items():
        if "failed" in found:
            yield f"{who} failed: {found['failed'].splitlines()[0]}"
    ours, *others = figures(entry, lambda found: found.get("errors", {}))
    for name, error in {} if is_random else ours.items():
        if not error <= 2 * max(errors.get(name, 0) for errors in others) + 1e-3:
            yield f"our error in the {name} is {error:.3g}"


def notes(entry):
    for who, found in entry.get("contenders", {}).items():
        if (times := found.get("new_lengths_ms")) and who != "eager":
            middle = statistics.median(times)
            yield f"a new length takes {who} {middle:.0f} ms, and at most {max(times):.0f}"
        if kernels := found.get("kernels"):
            totals = Counter()
            for kernel, microseconds in kernels:
                totals[kernel[:50]] += microseconds / 1000
            longest = ", ".join(f"`{kernel}` {ms:.2f}" for kernel, ms in totals.most_common(4))
            yield f"{who} has {len(kernels)} launches in {totals.total():.2f} ms: {longest}"


def table(document):
    entries = document["rows"]
    cards = {entry["card"] for entry in entries.values() if "card" in entry}
    lines = [
        f"On {', '.join(cards)}. Each cell has {' / '.join(CONTENDERS)}.",
        "The error is that of the logits or the gradients, relative to eager in f32.",
        "",
        "| row | ms | ratio | peak MB | first call, s | error |",
        "| --- | --- | --- | --- | --- | --- |",
        *(line(name, entry) for name, entry in entries.items()),
        "",
    ]
    if ratios := [*filter(None, map(ratio, entries.values()))]:
        mean = statistics.geometric_mean(ratios)
        lines += [f"The geometric mean is {mean:.2f}, and the worst is {min(ratios):.2f}.", ""]
    for name, entry in entries.items():
        remarks = *faults(entry, is_random=document["dropout"]), *notes(entry)
        lines += (f"- {name}: {remark}" for remark in remarks)
    return "\n".join(lines) + "\n"


def chosen_rows(parser, patterns):
    every = [f"{architecture}/{task}" for architecture in ARCHITECTURES for task in TASKS]
    names = []
    for pattern in patterns:
        if not (found := [pattern] * (pattern in every)):
            found = [name for name in ROWS if rows.matches(name, [pattern])]
        if not found:
            known = f"the architectures are {', '.join(ARCHITECTURES)}; the tasks, "
            parser.error(f"no row matches {pattern!r}: {known}{', '.join(TASKS)}")
        names += found
    return list(dict.fromkeys(names))


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add("patterns", nargs="*", default=["*"], help="of rows")
    add("--backends", nargs="+", choices=CONTENDERS[:2], default=CONTENDERS[:2])
    add("--mode", help="of torch.compile, for both backends")
    add("--layers", type=int, help="default: 4, or 1 if tiny")
    add("--dropout", action="store_true", help="train with dropout, and leave errors unchecked")
    add("--profile", action="store_true", help="also store each kernel's time, and our graphs")
    add("--jobs", type=int, default=cores, help="rows that compile side by side")
    add("--seconds", type=int, default=600, help="after which a row that still compiles is ended")
    add("--out", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    add("--cache", type=Path, help="a folder in which compiled code outlasts the run")
    add("--tiny", action="store_true", help="tiny models, to try the command on a CPU")
    options = parser.parse_args()
    names = chosen_rows(parser, options.patterns)
    options.layers = options.layers or (1 if options.tiny else 4)
    options.jobs = min(max(options.jobs, 1), len(names))
    options.workers = min(max(cores // options.jobs, 3), cores)
    options.has_helpers = len(options.backends) == 2 and 1 < options.jobs <= cores // 2
    with multiprocessing.get_context("fork").Pool(1) as pool:
        if not options.tiny and pool.apply(rows.device) == "cpu":
            parser.error("there is no GPU; --tiny tries the command without one")
    options.out.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the rows are ended too.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (cache := (options.cache or Path(folder)).resolve()).mkdir(parents=True, exist_ok=True)
        document = run(names, options, cache)
    print(table(document), end="")
    return int(any(any(faults(e, is_random=options.dropout)) for e in document["rows"].values()))


if __name__ == "__main__":
    sys.exit(main())
