"""Times contenders in turns, each in a process of its own on the same core. Linux only.

Taking turns lets a noisy machine slow all of them alike.
"""

import contextlib
import ctypes
import dataclasses
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from support import contenders

_TURN_SECONDS = 0.25


@dataclasses.dataclass(frozen=True)
class Timing:
    """One contender's medians.

    Attributes:
        ms: The time of a call.
        system: The share of that spent in the operating system, mostly on fresh pages.
        peak_mb: Its peak memory above idle.
        temporary_mb: XLA's share of that.
        process_mb: The peak memory of its whole process, from its start.
    """

    ms: float
    system: float
    peak_mb: float
    temporary_mb: float
    process_mb: float


def race(pythons: Mapping[str, str], sizes: dict[str, int], turns: int) -> dict[str, Timing]:
    """Returns a timing for each contender, given the Python that runs it.

    With no turns, the time is that of the first call, by which memory is measured.
    """
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, python in pythons.items():
            # pytorch-dnc has our import name, so it must not see this checkout: hence -P too.
            inherited = [] if name.startswith("torch") else [os.environ.get("PYTHONPATH", "")]
            path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), *inherited]))
            last = name.split()[-1]
            build = {"DNC_KERNEL_ISA": last} if last in contenders.BUILDS else {}
            command = [python, "-P", "-m", "support.stopwatch", name, json.dumps(sizes)]
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": path} | build,
            )
            processes[name] = stack.enter_context(process)

        def ask(name: str) -> list[float]:
            process = processes[name]
            assert process.stdin and process.stdout
            process.stdin.write(b"\n")
            process.stdin.flush()
            if not (line := process.stdout.readline()):
                sys.exit(f"The contender {name!r} failed. Its error is above.")
            return json.loads(line)

        first = {name: ask(name) for name in processes}
        times = [{name: ask(name) for name in processes} for _ in range(turns)]
    timings = {}
    for name in processes:
        ms, system = map(
            statistics.median, zip(*(turn[name][:2] for turn in times or [first]), strict=True)
        )
        timings[name] = Timing(ms, system, *first[name][2:])
    return timings


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def time_calls(call: contenders.Call, least_seconds: float) -> list[float]:
    """Repeats a call. Returns its median milliseconds, and the operating system's share."""
    seconds: list[float] = []
    before = os.times().system
    while sum(seconds) <= least_seconds:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return [1e3 * statistics.median(seconds), (os.times().system - before) / sum(seconds)]


def _serve(name: str, sizes: dict[str, int]) -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    prepare = contenders.torch_call if name.startswith("torch") else contenders.jax_call
    call, temporary = prepare(name, sizes)
    sys.stdin.readline()
    to_prepare = _megabytes("VmHWM")
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse the compiler's freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    idle = _megabytes("VmRSS")
    times = time_calls(call, 0)
    peak = _megabytes("VmHWM")
    print([*times, peak - idle, temporary / 1e6, max(peak, to_prepare)], flush=True)
    for _ in sys.stdin:
        print(time_calls(call, _TURN_SECONDS), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]))
