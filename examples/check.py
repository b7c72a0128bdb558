"""Checks the examples against `transformers` and `timm`, and times them beside PyTorch and ONNX Runtime.

    pip install torch 'transformers>=5.27' timm onnx onnxruntime pillow
    python examples/check.py [--results FILE] [--gguf FILE] [chat] [tune] [embed] [classify]

It fails if the results disagree. Each side has the machine to itself, and a peer is timed in its fastest
form. With --gguf, the `llama-bench` on the path decodes that file too.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import quantiles
from typing import Any

import numpy as np
import torch

HERE = Path(__file__).resolve().parent
CHAT, EMBED, CLASSIFY = "HuggingFaceTB/SmolLM2-135M-Instruct", "intfloat/e5-small-v2", "timm/resnet50.a1_in1k"
QUESTIONS = ["What is an abacus? Say who used one in 1650.", "And what came after it?"]
TOKENS, STEPS, RATE, RANK, REPEATS = 48, 8, 1e-3, 8, 20
TOLERANCE = 1e-3

Json = dict[str, Any]


def timing(seconds: Iterable[float]) -> Json:
    """The quartiles of some times, without the calls that warm up."""
    return dict(zip(["low", "median", "high"], quantiles(list(seconds)[2:]), strict=True))


def fastest(*forms: Callable[[], Any]) -> Json:
    def timed(form: Callable[[], Any]) -> float:
        start = time.perf_counter()
        form()
        return time.perf_counter() - start

    return min((timing(timed(form) for _ in range(REPEATS)) for form in forms), key=lambda t: t["median"])


def agrees(what: str, ours: Any, theirs: Any, tolerance: float = TOLERANCE) -> bool:
    error = float(np.abs(np.asarray(ours) - np.asarray(theirs)).max())
    print(f"{what} differ by at most {error:.1e}")
    return error <= tolerance


class Check:
    def __init__(self, folder: Path, programs: Path, gguf: list[Path]) -> None:
        self.folder, self.programs, self.gguf = folder, programs, gguf
        self.rows: list[Json] = []

    def run(self, program: str, *arguments: object) -> Json:
        """What an example measured, and under `output` what it printed."""
        stats = self.folder / "stats.json"
        command = [str(part) for part in (self.programs / program, *arguments, "--stats", stats)]
        output = subprocess.check_output(command, text=True)
        return {**json.loads(stats.read_text()), "output": output}

    def race(self, operation: str, name: str, ours: Json, peers: dict[str, Json]) -> None:
        print(f"{name}: Abaca {ours['median'] * 1e3:.1f} ms")
        for peer, theirs in peers.items():
            print(
                f"  {peer} {theirs['median'] * 1e3:.1f} ms, {theirs['median'] / ours['median']:.2f}x as long"
            )
        timed = {peer: {"timed": theirs} for peer, theirs in peers.items()}
        row = {"family": "models", "crate": "nn", "operation": operation, "mode": "compiled"}
        self.rows.append({**row, "name": name, "ours": ours, "peers": timed})

    def in_onnx(self, model: Any, example: Any, **options: Any) -> Callable[[Any], Any]:
        import onnxruntime

        path = str(self.folder / "model.onnx")
        torch.onnx.export(model, (example,), path, input_names=["x"], dynamo=False, **options)
        session = onnxruntime.InferenceSession(path)
        return lambda x: session.run(None, {"x": x.numpy()})

    def llama_cpp(self) -> dict[str, Json]:
        """The time of a token in each GGUF file, by how its weights are stored."""
        kinds, times = {"F32": "f32", "BF16": "bf16", "Q8_0": "int8"}, {}
        for file in self.gguf:
            options = f"-p 0 -n {TOKENS} -d 48 -r 7 -t {os.cpu_count()} -o json".split()
            [result] = json.loads(subprocess.check_output(["llama-bench", "-m", str(file), *options]))
            kind = kinds[result["model_type"].split()[-1]]
            times[kind] = timing(nanoseconds / TOKENS / 1e9 for nanoseconds in result["samples_ns"])
        return times

    def chat(self) -> bool:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        said = [part for question in QUESTIONS for part in ("--say", question)]
        kinds = ("f32", "bf16", "int8")
        ours = {kind: self.run("chat", *said, "--tokens", TOKENS, "--weights", kind) for kind in kinds}
        replies = {kind: ours[kind]["replies"] for kind in kinds}
        tokenizer: Any = AutoTokenizer.from_pretrained(CHAT)
        model: Any = AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32)

        def prompt(messages: list[Json]) -> list[int]:
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            return list(tokenizer(text).input_ids)

        def against(kind: str) -> tuple[list[float], list[float], list[bool]]:
            """Our log-probabilities, theirs of the same tokens, and whether each is their likeliest."""
            messages, mine, theirs, is_greedy = [], [], [], []
            for question, reply in zip(QUESTIONS, replies[kind], strict=True):
                messages.append({"role": "user", "content": question})
                before, tokens = prompt(messages), [each["token"] for each in reply]
                scores = (
                    model(torch.tensor([before + tokens])).logits[0, len(before) - 1 : -1].log_softmax(-1)
                )
                mine += [each["log_probability"] for each in reply]
                theirs += scores[range(len(tokens)), tokens].tolist()
                is_greedy += (scores.argmax(-1) == torch.tensor(tokens)).tolist()
                text = tokenizer.decode(tokens, skip_special_tokens=True)
                messages.append({"role": "assistant", "content": text})
            return mine, theirs, is_greedy

        def decoding(model: Any) -> Json:
            unread, cache = torch.tensor([prompt([{"role": "user", "content": QUESTIONS[0]}])]), None

            def step() -> None:
                nonlocal unread, cache
                output = model(unread, cache=cache, use_cache=True, logits_to_keep=1)
                unread, cache = output.logits.argmax(-1), output.cache

            return fastest(step)

        is_sound = True
        with torch.inference_mode():
            for kind in kinds:
                mine, theirs, is_greedy = against(kind)
                print(f"{kind}: {sum(is_greedy)} of {len(is_greedy)} tokens are the reference's likeliest")
                # The file is bf16, so only int8 is another model: its error is reported, and bounded loosely.
                is_close = agrees("  log-probabilities", mine, theirs, 0.5 if kind == "int8" else TOLERANCE)
                is_sound &= is_close and (kind == "int8" or all(is_greedy))
            in_torch = min(decoding(model), decoding(model.bfloat16()), key=lambda t: t["median"])
        in_llama = self.llama_cpp()
        for kind in kinds:
            peers = {"torch": in_torch} | ({"llama.cpp": in_llama[kind]} if kind in in_llama else {})
            seconds = (each["seconds"] for reply in replies[kind] for each in reply[1:])
            self.race("decode", f"SmolLM2-135M, a token, {kind} weights", timing(seconds), peers)
        return is_sound

    def tune(self) -> bool:
        from safetensors.torch import load_file
        from transformers import AutoModelForCausalLM, AutoTokenizer

        file, start = HERE / "chat/conversations.jsonl", self.folder / "start.safetensors"
        conversations = [json.loads(line)["messages"] for line in file.read_text().splitlines()]
        options = ["tune", file, "--batch", len(conversations), "--rate", RATE, "--rank", RANK, "--out"]
        self.run("chat", *options, start, "--steps", 0)
        ours = self.run("chat", *options, self.folder / "tuned.safetensors", "--steps", STEPS)

        tokenizer: Any = AutoTokenizer.from_pretrained(CHAT)
        model: Any = AutoModelForCausalLM.from_pretrained(CHAT, dtype=torch.float32).requires_grad_(False)
        adapters = {name: tensor.requires_grad_() for name, tensor in load_file(start).items()}
        for number, layer in enumerate(model.model.layers):
            for name in ("q_proj", "v_proj"):
                a, b = (adapters[f"{number}.{name}.lora_{part}.weight"] for part in "AB")
                hook = lambda _, x, y, a=a, b=b: y + 2 * (x[0] @ a.T) @ b.T  # noqa: E731
                getattr(layer.self_attn, name).register_forward_hook(hook)

        def encoded(messages: list[Json], is_open: bool) -> list[int]:
            text = tokenizer.apply_chat_template(messages, add_generation_prompt=is_open, tokenize=False)
            return list(tokenizer(text).input_ids)

        # Each conversation is a question and its answer, and ends with a line break that is not learnt.
        wholes = [encoded(messages, False)[:-1] for messages in conversations]
        tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(whole) for whole in wholes], batch_first=True)
        labels = torch.full_like(tokens, -100)
        for row, (messages, whole) in enumerate(zip(conversations, wholes, strict=True)):
            answer = slice(len(encoded(messages[:-1], True)), len(whole))
            labels[row, answer] = tokens[row, answer]
        optimizer, losses, seconds = torch.optim.Adam(adapters.values(), RATE, fused=True), [], []
        for _ in range(STEPS):
            began = time.perf_counter()
            loss = model(tokens, labels=labels, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            seconds.append(time.perf_counter() - began)
        name = f"SmolLM2-135M, a LoRA step on {len(wholes)} conversations of up to {tokens.shape[1]} tokens"
        self.race("tune", name, timing(ours["seconds"]), {"torch": timing(seconds)})
        return agrees(f"losses, from {losses[0]:.4f} to {losses[-1]:.4f},", ours["losses"], losses)

    def embed(self) -> bool:
        from transformers import AutoModel, AutoTokenizer

        words = (HERE.parent / "LICENSE-APACHE").read_text().split()
        texts = ["Ábaco, 算盤 and counting-frames!", *(" ".join(words[:count]) for count in (3, 25, 90))]
        timed = texts[1:]
        ours = self.run("embed", " ".join(words), texts[0], *(text for text in timed for _ in range(REPEATS)))
        vectors = [json.loads(line) for line in ours["output"].splitlines()]
        tokenizer: Any = AutoTokenizer.from_pretrained(EMBED)

        class Embedder(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.bert: Any = AutoModel.from_pretrained(EMBED)

            def forward(self, tokens: Any) -> Any:
                return torch.nn.functional.normalize(self.bert(tokens).last_hidden_state.mean(1))

        def encoded(text: str) -> Any:
            return torch.tensor([tokenizer(f"passage: {text}", truncation=True).input_ids])

        model = Embedder().eval().requires_grad_(False)
        theirs = torch.cat([model(encoded(text)) for text in [" ".join(words), *texts]])
        in_onnx = self.in_onnx(model, encoded(timed[1]), dynamic_axes={"x": {1: "tokens"}})
        for number, tokens in enumerate(map(encoded, timed)):
            with torch.inference_mode():
                peers = {
                    "torch": fastest(partial(model, tokens)),
                    "onnxruntime": fastest(partial(in_onnx, tokens)),
                }
            seconds = ours["seconds"][2 + number * REPEATS :][:REPEATS]
            self.race("embed", f"e5-small-v2, {tokens.shape[1]} tokens", timing(seconds), peers)
        return agrees("vectors", vectors[:2] + vectors[2::REPEATS], theirs, 1e-5)

    def classify(self) -> bool:
        import timm
        from PIL import Image

        # The first needs no resizing, which each library rounds in its own way.
        paths, coarse = [], np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
        for size in [(313, 235), (640, 480)]:
            paths.append(self.folder / f"{size[0]}.png")
            Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).save(paths[-1])
        ours = self.run("classify", *paths, *[paths[0]] * REPEATS)
        model: Any = timm.create_model(f"hf_hub:{CLASSIFY}", pretrained=True).eval().requires_grad_(False)
        data: Any = timm.data
        prepare = data.create_transform(**data.resolve_model_data_config(model))
        images = torch.stack([prepare(Image.open(path)) for path in paths])
        theirs, image = model(images), images[:1]
        in_onnx = self.in_onnx(model, image)
        reordered = copy.deepcopy(model).to(memory_format=torch.channels_last)
        with torch.inference_mode():
            in_torch = fastest(partial(model, image), partial(reordered, image))
        peers = {"torch": in_torch, "onnxruntime": fastest(partial(in_onnx, image))}
        self.race("classify", "ResNet-50, a picture of 224 by 224", timing(ours["seconds"]), peers)
        is_exact = agrees("logits", ours["logits"][0], theirs[0])
        return agrees("logits of a resized picture", ours["logits"][1], theirs[1], 0.2) and is_exact


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--results", type=Path, help="write the times for the dashboard's --merge")
    parser.add_argument("--gguf", type=Path, action="append", default=[], help="SmolLM2 in F32, BF16 or Q8_0")
    parser.add_argument("--programs", type=Path, help="a folder of the examples' programs, if they are built")
    parser.add_argument("tasks", nargs="*", default=["chat", "tune", "embed", "classify"])
    options = parser.parse_args()
    if unknown := set(options.tasks) - set(parser.get_default("tasks")):
        parser.error(f"no such task: {', '.join(unknown)}")
    if not options.programs:
        subprocess.run(["cargo", "build", "--release", "--target-dir", "target"], cwd=HERE, check=True)
    with tempfile.TemporaryDirectory() as folder:
        check = Check(Path(folder), options.programs or HERE / "target/release", options.gguf)
        if failed := [task for task in options.tasks if not getattr(check, task)()]:
            sys.exit(f"the results disagree in: {', '.join(failed)}")
    if options.results:
        options.results.write_text(json.dumps({"format": 1, "rows": check.rows}))


if __name__ == "__main__":
    main()
