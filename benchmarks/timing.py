"""Timing and printing, shared by the benchmarks."""

import time


def best_of(function, repeats=3):
    """Return the least time of `repeats` calls after a first one, and the last result."""
    result, times = function(), []
    for _ in range(repeats):
        # A BLAS pool spins for a while after its last call, which would slow the next runner.
        time.sleep(0.15 if not times or times[-1] > 0.02 else 0)
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def show(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def table(header, rows):
    """Print a Markdown table, a row at a time."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
