"""The table and the plot, from the JSON alone."""

import statistics

OURS = "tilewright"
_LONGEST_BAR = 5
_LAUNCH_US = 5
"""What the shortest call takes, and so what every floor lacks."""
_COLUMNS = "row", "ours", "best baseline", "ratio", "target", "floor", "other baselines"


def _baselines(row):
    """Microseconds by name, fastest first. NineToothed's configs count as one baseline."""
    timed = [(c["us"], n) for n, c in row.get("contenders", {}).items() if "us" in c and n != OURS]
    best = {}
    for us, name in sorted(timed):
        best.setdefault("ninetoothed" if name.startswith("ninetoothed") else name, us)
    return best


def _ours(row):
    return row.get("contenders", {}).get(OURS, row)


def ratio(row):
    """The best baseline's time over ours, or `None` if either is missing."""
    baselines, ours = _baselines(row), _ours(row)
    return min(baselines.values()) / ours["us"] if baselines and "us" in ours else None


def has_failed(row):
    return "failed" in _ours(row)


def _time(us):
    return f"{us:.1f}" if us < 100 else f"{us:.0f}"


def line(name, row):
    baselines = [f"{baseline} {_time(us)}" for baseline, us in _baselines(row).items()]
    found, target = ratio(row), row.get("target")
    cells = [
        name,
        "FAILED" if has_failed(row) else _time(_ours(row)["us"]),
        baselines[0] if baselines else "",
        f"{found:.2f}" if found else "",
        f"{target}{' (missed)' * bool(found and round(found, 2) < target)}" if target else "",
        _time(row["floor_us"]) if "floor_us" in row else "",
        ", ".join(baselines[1:]),
    ]
    return f"| {' | '.join(cells)} |"


def notes(name, row):
    """What failed, and which times are not the device's alone."""
    for contender, found in row.get("contenders", {OURS: row}).items():
        if "failed" in found:
            yield f"- {name}: {contender} failed with {found['failed'].splitlines()[0]}"
        elif found["includes_host"]:
            yield f"- {name}: the time of {contender} includes the host's"


def sweeps(rows):
    """For each sweep, its ratios by row."""
    found = {}
    for name, row in rows.items():
        if name.startswith("sweep/") and ratio(row):
            found.setdefault(name.rpartition("/")[0], {})[name] = ratio(row)
    return found


def cliffs(rows):
    """The rows of the search that run at under half the speed of their baseline or their floor."""
    for name, row in rows.items():
        if name.startswith("cliffs/") and (ours := _ours(row).get("us")):
            shares = {
                "its baseline": ratio(row),
                "its floor": (row["floor_us"] + _LAUNCH_US) / ours,
            }
            if any(share and share < 0.5 for share in shares.values()):
                found = " and ".join(f"{n:.2f} of {what}" for what, n in shares.items() if n)
                yield f"- {name} is a cliff, at {found}"


def table(document):
    rows, limits = document["rows"], document["limits"]
    peaks = (f"{p / 1e6:.0f} TFLOP/s on {8 * int(size)} bits" for size, p in limits["peak"].items())
    versions = ", ".join(f"{name} {version}" for name, version in document["versions"].items())
    lines = [
        f"{document['card']}; {versions}; tuning {document['tuning']}.",
        (
            f"A copy moves {limits['bandwidth'] / 1e6:.2f} TB/s, and cuBLAS peaks at"
            f" {' and '.join(peaks)}."
        ),
        "Times are microseconds. A ratio is the best baseline's time over ours.",
        "NineToothed's time is the best of a few fixed configs.",
        "",
        f"| {' | '.join(_COLUMNS)} |",
        "| --- " * len(_COLUMNS) + "|",
        *(line(name, row) for name, row in rows.items()),
        "",
    ]
    for name, ratios in sweeps(rows).items():
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        lines.append(
            f"- {name}: over {len(ratios)} sizes, the geometric mean is {mean:.2f},"
            f" and the worst is {ratios[worst]:.2f} at {worst.rpartition('/')[2]}"
        )
    lines += cliffs(rows)
    lines += [note for name, row in rows.items() for note in notes(name, row)]
    return "\n".join(lines).rstrip() + "\n"


def plot(document, path):
    """A bar for each row, from parity to its ratio. A sweep has a dot for each size."""
    from matplotlib.figure import Figure

    rows, swept = document["rows"], sweeps(document["rows"])
    single = {n: row for n, row in rows.items() if not n.startswith(("sweep/", "cliffs/"))}
    bars = {name: ratio(row) for name, row in single.items() if ratio(row)}
    bars |= {name: statistics.geometric_mean(ratios.values()) for name, ratios in swept.items()}
    figure = Figure(figsize=(8, 1.4 + 0.22 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for y, (name, found) in enumerate(bars.items()):
        axes.barh(y, found - 1, left=1, color="#3b7dd8" if found >= 1 else "#e08a3c")
        axes.text(1.01, y, f"{found:.2f}", va="center", transform=axes.get_yaxis_transform())
        if target := rows.get(name, {}).get("target"):
            axes.plot(target, y, "k|", markersize=11)
        for dot in swept.get(name, {}).values():
            axes.plot(dot, y, "k.", markersize=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xmargin(0.05)
    axes.set_xlim(right=min(axes.get_xlim()[1], _LONGEST_BAR))
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_ylim(len(bars), -1)
    axes.set_xlabel("the best baseline's time over ours (a tick marks the target)")
    axes.set_title(document["card"])
    figure.savefig(path, dpi=130)
