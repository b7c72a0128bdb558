"""The time and memory of PyTorch's long causal attention, on Linux. With `gradients`, it takes those too."""

import sys
import time
from pathlib import Path

import torch


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024e-6


def main() -> None:
    has_gradients = "gradients" in sys.argv
    inputs = [torch.randn(1, 8, 4096, 64, requires_grad=has_gradients) for _ in range(3)]
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_megabytes()
    for _ in range(5):
        start = time.perf_counter()
        result = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)
        if has_gradients:
            torch.autograd.grad(result.sum(), inputs)
        del result
        print(f"{(time.perf_counter() - start) * 1e3:.0f} ms, {peak_megabytes() - before:.1f} MB")


if __name__ == "__main__":
    main()
