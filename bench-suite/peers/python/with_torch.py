"""The rows in eager PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from rows import EPSILON, RATE, Row, Spelling
from torch.nn import functional

VERSION = f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()}"
DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i32": torch.int32,
    "index": torch.int64,
}

Function = Callable[..., Any]


def conv(images: Any, kernels: Any, stride: int) -> Any:
    return functional.conv2d(images, kernels, None, stride, kernels.shape[-1] // 2)


def conv_channels_last(images: Any, kernels: Any, stride: int) -> Any:
    return conv(images, kernels.to(memory_format=torch.channels_last), stride)


def convnet(convolve: Function) -> Function:
    def loss(first: Any, second: Any, weights: Any, images: Any, labels: Any) -> Any:
        hidden = convolve(convolve(images, first, 2).relu_(), second, 2).relu_()
        return functional.cross_entropy(hidden.flatten(1) @ weights, labels)

    return loss


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x, weight.shape, weight, bias, EPSILON)


def mlp(w1: Any, b1: Any, w2: Any, b2: Any, x: Any, labels: Any) -> Any:
    return functional.cross_entropy(torch.addmm(b2, torch.addmm(b1, x, w1).relu_(), w2), labels)


def recurrent(weights: Any, state: Any, xs: Any) -> Any:
    for x in xs.unbind():
        state = torch.addmm(x, state, weights).tanh_()
    return state.square().mean()


def chain(x: Any, steps: int) -> Any:
    for _ in range(steps):
        x = torch.addcmul(x, x.sin(), x)
    return x.sum()


def functions(row: Row) -> list[Function]:
    axes, size = row.axes, row.size
    table: dict[str, list[Function]] = {
        "sum": [lambda x: x.sum(axes)],
        "mean": [lambda x: x.mean(axes)],
        "max": [lambda x: x.amax(axes)],
        "argmax": [lambda x: x.argmax(axes[0]), lambda x: x.max(axes[0]).indices],
        "copy": [lambda x: x.contiguous()],
        "cumsum": [lambda x: x.cumsum(axes[0])],
        "take": [lambda table, rows: table.index_select(0, rows), lambda table, rows: table[rows]],
        "segment_sum": [lambda x, segments: x.new_zeros((size, *x.shape[1:])).index_add_(0, segments, x)],
        "sort": [lambda x: x.sort(axes[0]).values],
        "argsort": [lambda x: x.argsort(axes[0])],
        "conv": [lambda x, k: conv(x, k, size), lambda x, k: conv_channels_last(x, k, size)],
        "max_pool": [
            lambda x: functional.max_pool2d(x, 2),
            lambda x: functional.max_pool2d(x.contiguous(memory_format=torch.channels_last), 2),
        ],
        "softmax": [lambda x: x.softmax(-1)],
        "layer_norm": [layer_norm],
        "mlp": [mlp],
        "convnet": [convnet(conv), convnet(conv_channels_last)],
        "attention": [lambda *operands: functional.scaled_dot_product_attention(*operands).square().mean()],
        "norm_gelu": [lambda *x: functional.gelu(layer_norm(*x), approximate="tanh").square().mean()],
        "logsumexp": [lambda x: x.logsumexp(0)],
        "recurrent": [recurrent],
        "fft": [lambda x: torch.fft.fft(torch.view_as_complex(x)).real],
        "cholesky": [torch.linalg.cholesky],
        "solve": [torch.linalg.solve],
        "qr": [lambda x: torch.linalg.qr(x).Q.abs()],
        "eigh": [lambda x: torch.linalg.eigh(x).eigenvalues],
        "svd": [lambda x: torch.linalg.svd(x).S],
        "chain": [lambda x: chain(x, size)],
    }
    same_name = ("add", "multiply", "exp", "log", "sin", "sqrt", "tanh", "erf", "matmul")
    return [getattr(torch, row.operation)] if row.operation in same_name else table.get(row.operation, [])


def operands(row: Row) -> list[Any]:
    tensors = [x.view(torch.tensor(x.stored, dtype=DTYPES[x.dtype]), torch.permute) for x in row.inputs]
    for tensor in tensors if row.mode == "taped" else tensors[: row.gradients]:
        tensor.requires_grad_()
    return tensors


def read(results: Any) -> list[Any]:
    tensors = results if isinstance(results, tuple) else [results]
    return [(x.float() if x.dtype == torch.bfloat16 else x).detach().numpy() for x in tensors]


def spelling(function: Function, row: Row) -> Spelling:
    def with_gradients(*tensors: Any) -> tuple[Any, ...]:
        loss = function(*tensors)
        return loss, *torch.autograd.grad(loss, tensors[: row.gradients])

    return Spelling(with_gradients if row.gradients else function, operands(row), read)


def adam(row: Row) -> Spelling:
    weights, gradient = operands(row)
    weights.grad = gradient
    optimizer = torch.optim.Adam([weights], RATE, fused=True)
    return Spelling(optimizer.step, [], lambda _: read(weights))


def spell(row: Row) -> list[Spelling]:
    return [adam(row)] if row.operation == "adam" else [spelling(each, row) for each in functions(row)]
