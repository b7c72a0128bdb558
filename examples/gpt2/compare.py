"""Checks Abaca's GPT-2 against the `transformers` package, and times both on this machine.

    pip install torch 'transformers>=5.27'
    python examples/gpt2/compare.py [--model NAME] [--results FILE] [logits] [decode] [tune]

It fails if the results disagree. Each side runs in a process of its own, whose peak memory is reported.
candle decodes too, once the benchmark suite has built its Rust peers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import quantiles
from typing import Any

HERE = Path(__file__).resolve().parent
TEXT = HERE.parents[1] / "LICENSE-APACHE"
CANDLE = "bench-suite/peers/rust/target/**/release/candle_gpt2"
PROMPT = "The history of the abacus begins in"
NEW_TOKENS = 64
STEPS, BATCH, LENGTH, RATE = 10, 4, 128, 5e-5
TOLERANCE = 1e-3

Result = dict[str, Any]


def torch_model(name: str) -> Any:
    import torch
    from transformers import GPT2LMHeadModel

    torch.set_num_threads(os.cpu_count() or 1)
    model: Any = GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32)
    return model.eval()


def torch_logits(name: str, tokens: list[int], file: str) -> Result:
    import torch
    from safetensors.torch import load_file

    ours = load_file(file)
    with torch.inference_mode():
        theirs = torch_model(name)(torch.tensor([tokens])).logits
    return {"error": (ours["whole"] - theirs).abs().max().item(), "same": ours["whole"].equal(ours["cached"])}


def torch_decode(name: str, tokens: list[int], count: str) -> Result:
    import torch

    model, unread, cache = torch_model(name), torch.tensor([tokens]), None
    seconds, reads = [], []
    with torch.inference_mode():
        for _ in range(int(count)):
            start = time.perf_counter()
            output = model(unread, cache=cache, use_cache=True, logits_to_keep=1)
            unread, cache = output.logits.argmax(-1), output.cache
            tokens.append(int(unread.item()))
            seconds.append(time.perf_counter() - start)
        memory = torch.ones(model.num_parameters() - model.transformer.wpe.weight.numel())
        for _ in range(10):
            start = time.perf_counter()
            memory.sum()
            reads.append(time.perf_counter() - start)
    return {"tokens": tokens, "seconds": seconds, "reads": reads}


def torch_tune(name: str, tokens: list[int], batch: str, length: str, rate: str) -> Result:
    import torch

    model = torch_model(name)
    # The fused form is PyTorch's fastest and smallest.
    optimizer = torch.optim.AdamW(model.parameters(), lr=float(rate), fused=True)
    losses, seconds = [], []
    for passages in torch.tensor(tokens).view(-1, int(batch), int(length) + 1):
        start = time.perf_counter()
        logits = model(passages[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())
        del logits
        loss.backward()  # type: ignore[no-untyped-call, unused-ignore]
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return {"losses": losses, "seconds": seconds}


def measured(command: list[str]) -> Result:
    """The JSON that a command prints, with its peak memory in bytes."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return {**json.loads(output), "peak": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)}


class Comparison:
    def __init__(self, model: str) -> None:
        from tokenizers import Tokenizer

        cargo = [
            "cargo",
            "build",
            "--release",
            "--bins",
            "--examples",
            "--message-format=json-render-diagnostics",
        ]
        artifacts = map(json.loads, subprocess.check_output(cargo, cwd=HERE).splitlines())
        self.programs = {
            item["target"]["name"]: item["executable"] for item in artifacts if item.get("executable")
        }
        self.model = model
        self.tokenizer = Tokenizer.from_file(self.file("tokenizer.json"))
        self.text = self.tokenizer.encode(TEXT.read_text()).ids
        self.rows: list[Result] = []

    def file(self, name: str) -> str:
        from huggingface_hub import hf_hub_download

        return str(Path(self.model, name) if Path(self.model).is_dir() else hf_hub_download(self.model, name))

    def race(self, operation: str, what: str, ours: Result, peers: dict[str, Result]) -> Result:
        """Prints the median times, and keeps and returns them as a row of the dashboard."""
        mine, theirs = timing(ours), {name: timing(peer) for name, peer in peers.items()}
        print(f"{what}: Abaca {mine['median'] * 1e3:.1f} ms")
        for name, peer in theirs.items():
            print(f"  {name} {peer['median'] * 1e3:.1f} ms, {peer['median'] / mine['median']:.2f}x as long")
        row = {"family": "gpt2", "crate": "nn", "operation": operation, "mode": "compiled"}
        timed = {name: {"timed": peer} for name, peer in theirs.items()}
        self.rows.append({**row, "name": f"{self.model}, {what}", "ours": mine, "peers": timed})
        return self.rows[-1]

    def both(self, tokens: list[int], *task: object) -> tuple[Result, Result]:
        arguments = [self.model, json.dumps(tokens), *map(str, task)]
        ours = measured([self.programs["measure"], *arguments])
        return ours, measured([sys.executable, __file__, "--torch", *arguments])

    def logits(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            _, result = self.both(self.text[:LENGTH], "logits", Path(folder, "logits.safetensors"))
        print(f"logits of {LENGTH} tokens differ by at most {result['error']:.1e}")
        print(f"cached and uncached logits are equal: {result['same']}")
        return bool(result["error"] <= TOLERANCE and result["same"])

    def decode(self) -> bool:
        prompt = self.tokenizer.encode(PROMPT).ids
        ours, theirs = self.both(prompt, "decode", NEW_TOKENS)
        peers = {"torch": theirs}
        if candle := next(HERE.parents[1].glob(CANDLE), None):
            files = map(self.file, ["config.json", "model.safetensors"])
            peers["candle"] = measured([str(candle), *files, json.dumps(prompt), str(NEW_TOKENS)])
        generate = ["generate", "--model", self.model, "--prompt", PROMPT, "--tokens", str(NEW_TOKENS)]
        text = subprocess.check_output([self.programs["gpt2"], *generate], text=True)
        expected = self.tokenizer.decode(theirs["tokens"], skip_special_tokens=False).split("<|endoftext|>")[
            0
        ]
        is_same = text == expected + "\n" and all(p["tokens"] == theirs["tokens"] for p in peers.values())
        print(f"greedy text is the same: {is_same}")
        row, read = self.race("decode", "a token", ours, peers), min(ours["reads"] + theirs["reads"])
        token, row["limit"] = row["ours"]["median"], {"low": read, "median": read, "high": read}
        speed, bandwidth = ours["bytes"] / token / 1e9, ours["bytes"] / read / 1e9
        print(f"weights are read at {speed:.1f} GB/s, {read / token:.0%} of the best sum's {bandwidth:.1f}")
        return bool(is_same)

    def tune(self) -> bool:
        tokens = [self.text[index % len(self.text)] for index in range(STEPS * BATCH * (LENGTH + 1))]
        ours, theirs = self.both(tokens, "tune", BATCH, LENGTH, RATE)
        errors = [abs(a - b) for a, b in zip(ours["losses"], theirs["losses"], strict=True)]
        first, *_, last = ours["losses"]
        print(f"losses of {STEPS} steps, from {first:.4f} to {last:.4f}, differ by at most {max(errors):.1e}")
        self.race("tune", f"a step of {BATCH} by {LENGTH} tokens", ours, {"torch": theirs})
        peak, their_peak = ours["peak"] / 1e6, theirs["peak"] / 1e6
        print(f"peak memory: Abaca {peak:.0f} MB, PyTorch {their_peak:.0f} MB, {peak / their_peak:.2f}x")
        return all(error <= TOLERANCE for error in errors)


def timing(side: Result) -> dict[str, float]:
    """The quartiles of a side's times, without the calls that warm up."""
    return dict(zip(["low", "median", "high"], quantiles(side["seconds"][2:]), strict=True))


def main() -> None:
    if sys.argv[1:2] == ["--torch"]:
        name, tokens, task, *rest = sys.argv[2:]
        tasks: dict[str, Any] = {"logits": torch_logits, "decode": torch_decode, "tune": torch_tune}
        print(json.dumps(tasks[task](name, json.loads(tokens), *rest)))
        return
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--results", type=Path, help="write the times for the dashboard's --merge")
    parser.add_argument("tasks", nargs="*", default=["logits", "decode", "tune"])
    options = parser.parse_args()
    comparison = Comparison(options.model)
    checks = {"logits": comparison.logits, "decode": comparison.decode, "tune": comparison.tune}
    if unknown := set(options.tasks) - set(checks):
        parser.error(f"no such task: {', '.join(unknown)}")
    if failed := [task for task in options.tasks if not checks[task]()]:
        sys.exit(f"the results disagree in: {', '.join(failed)}")
    if options.results:
        options.results.write_text(json.dumps({"format": 1, "rows": comparison.rows}))


if __name__ == "__main__":
    main()
