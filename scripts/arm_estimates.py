"""Estimates the speed of Abaca's code on ARM cores with llvm-mca, from a build of the suite for aarch64.

A simulation's instructions are those that QEMU executes, for Abaca and for the suite's plain loop. The
difference between two lengths leaves out what a call costs. llvm-mca sees no caches, mispredicted branches
or dependencies through memory.

Usage: arm_estimates.py SUITE, as `scripts/other-cpus --estimates` runs it.
"""

import json
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Each core, with its 128-bit multiply-add units.
CORES = {"neoverse-n1": 2, "neoverse-v1": 4, "neoverse-v2": 4}
# A reply's digits vary, and so do the instructions that print it. This many steps drown that.
STEPS = 256
# The targets. The plain Kalman filter uses its matrices' zeros and symmetry, so it is not the same loop.
LEAST_BUSY, MOST_COST, FEWEST_CHEAP = 0.85, 1.2, 5

# For a number of steps, the shape and the range of each input.
Inputs = list[tuple[list[int], float, float]]
SIMULATIONS: dict[str, Callable[[int], Inputs]] = {
    "oscillator": lambda _: [([2], 0.5, 1.5)],
    "garch": lambda steps: [([3], 0.1, 0.3), ([steps], -1, 1)],
    "kalman": lambda steps: [([2], 0.1, 0.5), ([steps], -1, 1)],
    "warping": lambda steps: [([steps // 16], -1, 1), ([100], -1, 1)],
    "kepler": lambda steps: [([steps], 0, 3), ([steps], 0, 0.8)],
    "orbits": lambda _: [([5, 3], -1, 1)],
}


def output(command: list[str], given: str = "") -> str:
    return subprocess.run(command, input=given, capture_output=True, text=True, check=True).stdout


def cycles(words: list[int], core: str, iterations: int = 1) -> float:
    """The cycles of one pass over some instructions."""
    listing = "\n".join(" ".join(hex(byte) for byte in struct.pack("<I", word)) for word in words)
    text = output(["llvm-mc", "--disassemble", "-triple=aarch64", f"-mcpu={core}"], listing)
    # llvm-mca charges a call 100 cycles, for a callee whose instructions are in this list already.
    text = re.sub(r"^\tbl(r?)\t", r"\tb\1\t", text, flags=re.MULTILINE)
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={iterations}", "-json"]
    # Some cores have no model of the atomic instructions, which a call has and a step has not.
    options = ["-instruction-info=0", "-resource-pressure=0", "-skip-unsupported-instructions=lack-sched"]
    report = json.loads(output([*command, *options], text))
    return float(report["CodeRegions"][0]["SummaryView"]["TotalCycles"]) / iterations


def product_loop(suite: str) -> tuple[list[int], int]:
    """The innermost loop with the most multiply-adds of four singles, and their number."""
    listing = output(["aarch64-linux-gnu-objdump", "-d", suite])
    run: list[tuple[int, int, str]] = []
    best: tuple[list[int], int] = ([], 0)
    for address, word, name, operands in re.findall(r"(\w+):\t(\w{8}) \t(\S+)\t?(.*)", listing):
        run.append((int(address, 16), int(word, 16), f"{name} {operands}"))
        if re.fullmatch(r"b|b\..*|bl|blr|br|ret|[ct]bn?z", name):
            target = re.search(r"(\w+) <", operands)
            start = int(target[1], 16) if target else 0
            body = [line for line in run if line[0] >= start >= run[0][0]]
            count = sum(bool(re.match(r"fmla v\d+\.4s", line[2])) for line in body)
            # A product's loop stores nothing, unlike that of a fused map or a factorisation.
            if count > best[1] and not any(line[2].startswith("st") for line in body):
                best = ([line[1] for line in body], count)
            run = []
    return best


def prepared(operation: str, steps: int, folder: Path) -> dict[str, Any]:
    """Writes a row's inputs, and gives the row."""
    inputs = []
    for number, (shape, low, high) in enumerate(SIMULATIONS[operation](steps)):
        draws, count = random.Random(number), shape[0] * (shape[1:] or [1])[0]
        elements = [draws.uniform(low, high) for _ in range(count)]
        (folder / f"{number}.f32").write_bytes(struct.pack(f"<{count}f", *elements))
        order, fill = list(range(len(shape))), {"between": [low, high]}
        inputs.append({"dtype": "f64", "stored": shape, "step": 1, "order": order, "fill": fill})
    row = {"family": "simulation", "crate": "autograd", "operation": operation, "inputs": inputs}
    return row | {"axes": [], "size": steps, "mode": "compiled", "gradients": 0, "seed": 0, "varied": False}


def executed(suite: str, side: str, operation: str, steps: int) -> list[int]:
    """The instructions that one side of the suite runs for one call."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log"
        qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "neoverse-n1", "-D", str(log)]
        command = [*qemu, "-d", "in_asm,exec,nochain", suite, "worker", side]
        settings, pipe = os.environ | {"RAYON_NUM_THREADS": "1"}, subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=settings) as worker:
            assert worker.stdin and worker.stdout
            worker.stdout.readline()
            prepare = {"prepare": {"row": prepared(operation, steps, Path(folder)), "folder": folder}}
            for request, answer in [(prepare, "ready"), ({"time": 1}, "seconds"), ({"time": 1}, "seconds")]:
                start = log.stat().st_size
                print(json.dumps(request), file=worker.stdin, flush=True)
                reply = worker.stdout.readline()
                assert answer in json.loads(reply), reply
            end = log.stat().st_size
        text = log.read_text(errors="replace")
    blocks = {}
    for listed in re.findall(r"^IN:.*\n((?:0x.*\n)+)", text, flags=re.MULTILINE):
        lines = [line.replace(":", " ").split() for line in listed.splitlines()]
        blocks[int(lines[0][0], 16)] = [int(line[1], 16) for line in lines]
    trace = re.findall(r"^Trace \d+: \S+ \[\w+/(\w+)/", text[start:end], flags=re.MULTILINE)
    return [word for address in trace for word in blocks[int(address, 16)]]


def main(suite: str) -> int:
    print("| Estimate |", " | ".join(CORES), "|\n|" + " --- |" * (1 + len(CORES)))
    words, count = product_loop(suite)
    busy = [count / units / cycles(words, core, 200) for core, units in CORES.items()]
    print("| Multiply-add units busy in a product |", " | ".join(f"{share:.1%}" for share in busy), "|")
    cheap = 0
    for operation in SIMULATIONS:
        costs = {}
        for side in ("abaca", "plain"):
            short, long = (executed(suite, side, operation, steps) for steps in (STEPS, 2 * STEPS))
            costs[side] = [cycles(long, core) - cycles(short, core) for core in CORES]
        ratios = [ours / plain for ours, plain in zip(costs["abaca"], costs["plain"], strict=True)]
        print(f"| `{operation}`: a step's cycles over rustc's |", " | ".join(f"{r:.2f}" for r in ratios), "|")
        cheap += max(ratios) <= MOST_COST
    return int(min(busy) < LEAST_BUSY or cheap < FEWEST_CHEAP)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
