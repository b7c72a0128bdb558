"""The rows in NumPy."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from rows import Row, Spelling

VERSION = np.__version__
DTYPES = {"f16": "float16", "f32": "float32", "f64": "float64", "i32": "int32", "index": "intp"}


def softmax(x: Any) -> Any:
    powers = x - x.max(-1, keepdims=True)
    np.exp(powers, out=powers)
    powers /= powers.sum(-1, keepdims=True)
    return powers


def segment_sum(x: Any, segments: Any, count: int) -> Any:
    if x.ndim == 1:
        return np.bincount(segments, x, count)
    sums = np.zeros((count, *x.shape[1:]), x.dtype)
    np.add.at(sums, segments, x)
    return sums


def functions(row: Row) -> list[Callable[..., Any]]:
    axes, size = row.axes, row.size
    every = list(range(row.inputs[0].stored.ndim))
    kept = [axis for axis in every if axis not in axes]
    table: dict[str, list[Callable[..., Any]]] = {
        # einsum is often several times faster than sum over an axis.
        "sum": [lambda x: np.add.reduce(x, axes), lambda x: np.einsum(x, every, kept)],
        "mean": [lambda x: x.mean(axes)],
        "max": [lambda x: np.maximum.reduce(x, axes)],
        "argmax": [lambda x: x.argmax(axes[0])],
        "copy": [np.ascontiguousarray],
        "cumsum": [lambda x: x.cumsum(axes[0])],
        "take": [lambda table, rows: table.take(rows, 0)],
        "segment_sum": [lambda x, segments: segment_sum(x, segments, size)],
        "sort": [lambda x: np.sort(x, axes[0])],
        "argsort": [lambda x: x.argsort(axes[0])],
        "softmax": [softmax],
        "fft": [lambda x: np.fft.fft(x.view(complex)[:, 0]).real],
        "cholesky": [np.linalg.cholesky],
        "solve": [np.linalg.solve],
        "qr": [lambda x: np.abs(np.linalg.qr(x)[0])],
        "eigh": [lambda x: np.linalg.eigh(x)[0]],
        "svd": [lambda x: np.linalg.svd(x)[1]],
    }
    same_name = ("add", "multiply", "exp", "log", "sin", "sqrt", "tanh", "matmul")
    return [getattr(np, row.operation)] if row.operation in same_name else table.get(row.operation, [])


def files(row: Row) -> Spelling:
    verb, form = row.operation.split("_")
    path, x = row.folder / f"numpy.{form}", row.inputs[0].stored
    if form == "safetensors":
        from safetensors.numpy import load_file, save_file

    def read() -> Any:
        return np.load(path) if form == "npy" else load_file(path)["x"]

    def write() -> None:
        if form == "npy":
            np.save(path, x)
        else:
            save_file({"x": x}, path)
        # Abaca's writes reach the disk before they return.
        with open(path, "r+b") as file:
            os.fsync(file.fileno())

    if verb == "write":
        return Spelling(write, [], lambda _: [read()])
    write()
    return Spelling(read, [], lambda result: [result])


def spell(row: Row) -> list[Spelling]:
    if row.gradients or row.mode == "taped" or not row.inputs or row.inputs[0].dtype not in DTYPES:
        return []
    if row.operation.startswith(("read_", "write_")):
        return [files(row)]
    operands = [x.view(x.stored.astype(DTYPES[x.dtype], copy=False), np.transpose) for x in row.inputs]
    return [Spelling(function, operands, lambda result: [np.asarray(result)]) for function in functions(row)]
