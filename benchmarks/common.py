"""Timing, memory and printing for the benchmarks."""

import os
import subprocess
import time


def best_of(repeats, *calls):
    """Each call's best time in seconds. The calls take turns, so that a slow spell hits all alike."""
    times = [[] for _ in calls]
    for _ in range(repeats):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def run_measured(*command):
    """The seconds and the peak resident bytes of a new process, on Linux."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    peak = 0
    # The kernel's own total for a child includes the peak of the process that started it.
    while not (ended := os.waitpid(process.pid, os.WNOHANG))[0]:
        with open(f"/proc/{process.pid}/status") as status:
            peak = next((1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM")), peak)
        time.sleep(0.01)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak


def table(title, head, rows):
    """Print a Markdown table, unless it has no rows."""
    if not rows:
        return
    print(f"\n{title}\n")
    for row in [head, ["---"] * len(head), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def verdict(met):
    return "met" if met else "MISSED"
