"""The share of one module's inference that each compiled routine takes, sampled by Linux's perf.

python benchmarks/where_time_goes.py MHG 256 256
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from cpu import CASES, inference
from measuring import print_heading, print_row, restart_with_quiet_malloc

from mtsnet_arch.kernels.cpu import compiling

LEAST_SECONDS, LEAST_SHARE = 4, 0.01


def note_routines() -> dict[int, str]:
    """From here on, each routine's name by its address."""
    names, compile_routine = {}, compiling.from_cache

    def noting(decorator: Any, function: Any) -> Any:
        routine = compile_routine(decorator, function)
        names[routine.address] = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        return routine

    compiling.from_cache = noting
    return names


def name_code(routines: dict[int, str]) -> dict[range, str]:
    """Numba maps each routine's code apart. Where the system merges two mappings, their routines count as one."""
    mappings = re.findall(r"^(\w+)-(\w+) r-x", Path("/proc/self/maps").read_text(), re.MULTILINE)
    spans = [range(int(start, 16), int(stop, 16)) for start, stop in mappings]
    named = {span: " and ".join(name for address, name in routines.items() if address in span) for span in spans}
    return {span: name for span, name in named.items() if name}


def sample(run: Callable[[], object]) -> list[int]:
    """The addresses at which perf found this process."""
    with tempfile.TemporaryDirectory() as folder:
        record = ["perf", "record", "--quiet", "-o", "perf.data", "--event", "cpu-clock", "--pid", str(os.getpid())]
        with subprocess.Popen(record, cwd=folder) as perf:
            end = time.process_time() + LEAST_SECONDS
            while time.process_time() < end:
                run()
            perf.send_signal(signal.SIGINT)
        addresses = subprocess.check_output(["perf", "script", "--input", "perf.data", "--fields", "ip"], cwd=folder)
    return [int(address, 16) for address in addresses.split()]


def main(name: str, height: str, width: str) -> None:
    restart_with_quiet_malloc()
    torch.set_num_threads(1)
    routines, case = note_routines(), CASES[name]
    module = case.build()
    inference(module, torch.rand(1, case.channels, 64, 64))()
    addresses = sample(inference(module, torch.rand(1, case.channels, int(height), int(width))))
    code, counts = name_code(routines), Counter[str]()
    for address, count in Counter(addresses).items():
        other = "the system" if address >> 63 else "Python and torch"
        counts[next((name for span, name in code.items() if address in span), other)] += count
    print_heading(f"{name}, {width}x{height}", "share of the time")
    for place, count in counts.most_common():
        if count >= LEAST_SHARE * len(addresses):
            print_row(place, f"{count / len(addresses):.0%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
