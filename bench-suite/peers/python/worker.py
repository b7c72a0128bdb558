"""NumPy, JAX or PyTorch as a contestant of the suite, by the protocol of `rows/src/protocol.rs`."""

import importlib
import json
import math
import sys
import time
from itertools import repeat
from pathlib import Path
from typing import Any

SAMPLED = 2048
TRIAL_SECONDS = 0.003
TRIALS = 3
SLOW_SECONDS = 0.02
MODULES = {"numpy": "with_numpy", "jax": "with_jax", "torch": "with_torch", "torch.compile": "with_inductor"}


def sample(result: Any) -> dict[str, Any]:
    picked = result.flat[:: result.size // SAMPLED | 1].astype("float64").tolist()
    return {"len": result.size, "values": [x if math.isfinite(x) else None for x in picked]}


def seconds(spelling: Any, calls: int) -> float:
    function, arguments = spelling.function, tuple(spelling.arguments)
    start = time.perf_counter()
    for _ in repeat(None, calls):
        function(*arguments)
    return time.perf_counter() - start


def trial(spelling: Any) -> float:
    end, best = time.perf_counter() + TRIAL_SECONDS, math.inf
    while time.perf_counter() < end:
        best = min(best, seconds(spelling, 1))
    return best


def fastest(spellings: list[Any]) -> int:
    if len(spellings) == 1:
        return 0
    times = [trial(each) for each in spellings]
    for _ in range(1, TRIALS):
        pairs = zip(spellings, times, strict=True)
        times = [min(best, trial(each)) if best < SLOW_SECONDS else best for each, best in pairs]
    return times.index(min(times))


def prepare(spellings: list[Any]) -> tuple[Any, Any]:
    """The fastest spelling, and the reply that holds the results of its first call."""
    if not spellings:
        return None, "unsupported"
    results = [[sample(x) for x in each.read(each.function(*each.arguments))] for each in spellings]
    chosen = fastest(spellings)
    return spellings[chosen], {"ready": results[chosen]}


def main(name: str) -> None:
    # What a library prints must not pass for a reply.
    replies, sys.stdout = sys.stdout, sys.stderr

    def say(reply: Any) -> None:
        print(json.dumps(reply), file=replies, flush=True)

    try:
        rows, peer = importlib.import_module("rows"), importlib.import_module(MODULES[name])
    except ImportError as error:
        return say({"failed": str(error)})
    say({"version": peer.VERSION})
    spelling = None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if "prepare" in request:
                spelling = None
                row = rows.Row.load(request["prepare"]["row"], Path(request["prepare"]["folder"]))
                spelling, reply = prepare(peer.spell(row))
            else:
                reply = {"seconds": seconds(spelling, request["time"])}
        except Exception as error:
            reply = {"failed": f"{type(error).__name__}: {error}"}
        say(reply)


if __name__ == "__main__":
    main(sys.argv[1])
