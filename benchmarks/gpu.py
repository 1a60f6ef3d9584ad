"""Check the Triton kernels on a GPU, and time them against the plain reference. It needs only torch and Triton.

Cases run in a child process. After an error, which may have broken the CUDA context, a new one takes the rest.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# For six blocks on an H100: how many times smaller than the eager and the compiled reference.
TARGETS = {
    ("time 6-block network, inference", "milliseconds"): {"eager": 6, "compiled": 2.5},
    ("time 6-block network, training", "milliseconds"): {"eager": 4, "compiled": 2},
    ("time 6-block network, training", "peak_megabytes"): {"eager": 8, "compiled": 4},
}


def work(tiny: bool, names: list[str], pipe: Connection) -> None:
    from gpu_cases import Setup, list_cases, run_case

    cases = list_cases(Setup(tiny))
    for name in names:
        try:
            pipe.send(run_case(cases[name]))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            pipe.send({"status": "failed", "exception": repr(error)[:300]})
            return


def run_cases(tiny: bool, names: list[str], deadline: float) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {}
    context = multiprocessing.get_context("spawn")
    while (remaining := [name for name in names if name not in results]) and time.monotonic() < deadline:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(tiny, remaining, sender))
        worker.start()
        sender.close()
        for name in remaining:
            try:
                in_time = receiver.poll(max(0, deadline - time.monotonic()))
                results[name] = receiver.recv() if in_time else {"status": "out of time"}
            except EOFError:
                results[name] = {"status": "failed", "exception": "the process died"}
            print(describe(name, results[name]), flush=True)
            if results[name]["status"] == "out of time" or "exception" in results[name]:
                break
        else:
            worker.join(5)
        worker.kill()
        worker.join()
    for name in names:
        if name not in results:
            results[name] = {"status": "out of time"}
            print(describe(name, results[name]))
    return results


def describe(name: str, result: dict[str, Any]) -> str:
    """A case's rows of the table. Ratios are to the Triton kernels' figure."""
    line = f"{name:52} {result['status']:12}{result.get('exception', '')}"
    if "error" in result:
        line += f"error {result['error']:.1e}, limit {result['limit']:.1e}"
    if result.get("fault"):
        line += f"; {result['fault']}"
    for unit in ("milliseconds", "peak_megabytes", "saved_megabytes"):
        if figures := result.get(unit):
            line += f"\n  {unit:16}"
            for contender, value in figures.items():
                target = TARGETS.get((name, unit), {}).get(contender)
                ratio = f"{value / figures['triton']:.1f}x" + (f", target {target}x" if target else "")
                line += f"  {contender} {value:9.2f}" + ("" if contender == "triton" else f" ({ratio})")
    for contender, reason in result.get("left_out", {}).items():
        line += f"\n  {contender} is left out: {reason}"
    return line


def main() -> int:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=Path("gpu.json"), help="where to write the results")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="run the cases whose names contain one of these")
    parser.add_argument("--seconds", type=float, default=465, help="stop after this long")
    parser.add_argument("--tiny", action="store_true", help="test this script on the CPU; its times mean nothing")
    options = parser.parse_args()
    os.environ["TRITON_INTERPRET"] = str(int(options.tiny))  # Triton reads it on import

    import torch
    import triton
    from gpu_cases import Setup, list_cases

    if not options.tiny and not torch.cuda.is_available():
        parser.error("there is no CUDA device; --tiny tests this script without one")
    cases = list_cases(Setup(options.tiny))
    names = list(dict.fromkeys(name for text in options.only or [""] for name in cases if text in name))
    if not names:
        parser.error(f"--only matches none of: {'; '.join(cases)}")
    device = "Triton's interpreter" if options.tiny else torch.cuda.get_device_name()
    machine = f"{device}, torch {torch.__version__}, Triton {triton.__version__}"
    print(machine, flush=True)
    results = run_cases(options.tiny, names, start + options.seconds)
    options.json.write_text(json.dumps({"machine": machine, "cases": results}, indent=1))
    passed = sum(result["status"] == "passed" for result in results.values())
    print(f"{passed} of {len(results)} cases passed in {time.monotonic() - start:.0f} s; wrote {options.json}")
    return int(passed < len(results))


if __name__ == "__main__":
    sys.exit(main())
