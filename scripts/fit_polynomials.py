#!/usr/bin/env python3
"""Prints scalar/src/math/coefficients.rs: weighted minimax fits by Remez exchange. Needs mpmath."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import mpmath as mp

mp.mp.dps = 80
Function = Callable[[Any], Any]


@dataclass
class Fit:
    """A function to approximate, the weight of its error, and (low, high, terms) for f32 and f64.

    One with no second span serves only `f64` lanes.
    Its first `long` coefficients also get what rounding takes from them.
    """

    name: str
    summary: str
    target: Function
    weight: Function
    single: tuple[float, float, int]
    double: tuple[float, float, int] | None
    long: int = 0


def remez(fit: Fit, low: float, high: float, terms: int) -> tuple[list[Any], Any]:
    """The coefficients, lowest degree first, and their greatest weighted error."""
    points = 24 * (terms + 1)
    grid = [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * points))) / 2 for i in range(points)]
    values, weights = [fit.target(x) for x in grid], [fit.weight(x) for x in grid]
    nodes = list(range(12, points, 24))
    for _ in range(30):
        rows = [[grid[i] ** k for k in range(terms)] + [(-1) ** n / weights[i]] for n, i in enumerate(nodes)]
        coefficients = list(mp.lu_solve(mp.matrix(rows), [values[i] for i in nodes]))[:terms]
        errors = [
            (sum(c * x**k for k, c in enumerate(coefficients)) - y) * w
            for x, y, w in zip(grid, values, weights, strict=True)
        ]
        sizes = [abs(error) for error in errors]
        signs = [error > 0 for error in errors]
        peaks = [max(run, key=sizes.__getitem__) for _, run in groupby(range(points), signs.__getitem__)]
        while len(peaks) > terms + 1:
            peaks.pop(0 if sizes[peaks[0]] < sizes[peaks[-1]] else -1)
        if peaks == nodes:
            break
        nodes = peaks
    return coefficients, max(sizes)


def of_root(function: Function) -> Function:
    """An even function of x, as a function of x²."""
    return lambda z: function(mp.sqrt(z))


def normal_tail(t: Any) -> Any:
    a = 4 * (t + 0.5) / (0.5 - t)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + 4)


def lgamma_rest(t: Any) -> Any:
    return (mp.loggamma(2 + t) / t - (1 - mp.euler)) / t


def digamma_rest(t: Any) -> Any:
    return (mp.digamma(2 + t) / (2 + t - DIGAMMA_ROOT) - mp.digamma(2) / (2 - DIGAMMA_ROOT)) / t


def stirling_rest(w: Any) -> Any:
    x = 1 / w
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def erfc_ratio(t: Any) -> Any:
    u = t + mp.mpf(0.5)
    x = 4 * u / (1 - u)
    return (mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1) / u


def erfinv_ratio(t: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-t - 3.125))
    return mp.erfinv(x) / x


def bessel(order: int, far: bool) -> Function:
    """The scaled function of an order, without its leading behaviour on one side of 8."""

    def near(t: Any) -> Any:
        x = 4 * (t + 1)
        return mp.besseli(order, x) * mp.exp(-x) * (1 + x) ** (1 + order) / x**order

    def beyond(t: Any) -> Any:
        w = (t + 1) / 16
        return mp.besseli(order, 1 / w) * mp.exp(-1 / w) / mp.sqrt(w)

    return beyond if far else near


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)
FITS = [
    Fit("EXP", "`(e^r - 1 - r) / r²`", lambda r: (mp.expm1(r) - r) / r**2, abs,
        (-0.3467, 0.3467, 5), (-0.3467, 0.3467, 11)),
    Fit("TANH", "`(tanh x - x) / x³` in `x²`", of_root(lambda x: (mp.tanh(x) - x) / x**3), abs,
        (0, 0.1734**2, 3), (0, 0.1734**2, 6)),
    Fit("LOG", "`2 (atanh s - s) / s³` in `s²`", of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), abs,
        (0, 0.02944, 3), (0, 0.02944, 7)),
    Fit("LOG_REST", "`2 (atanh s - s - s³ / 3) / s⁵` in `s²`",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), lambda z: z * z,
        (0, 0.02944, 3), (0, 0.02944, 8)),
    Fit("SIN", "`(sin r - r) / r³` in `r²`", of_root(lambda r: (mp.sin(r) - r) / r**3), abs,
        (0, 0.63, 3), (0, 0.63, 6)),
    Fit("COS", "`(cos r - 1) / r²` in `r²`", of_root(lambda r: (mp.cos(r) - 1) / r**2), abs,
        (0, 0.63, 4), (0, 0.63, 7)),
    Fit("ERF", "`erf(x) / x - 1` in `x²`", of_root(lambda x: mp.erf(x) / x - 1), lambda _: 1,
        (0, 1, 7), (0, 1, 12)),
    Fit("ERF_TAIL", "`log erfc(1 + t)`", lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t) + 1e-7,
        (0, 3, 7), (0, 5, 20)),
    Fit("NDTR", "`ndtr(-a) e^(a² / 2) (a + 4)` in `a / (a + 4) - 1 / 2`", normal_tail,
        lambda t: 1 / normal_tail(t), (-0.5, 0.29, 10), (-0.5, 0.407, 22)),
    Fit("ERFC", "`(erfc(x) e^(x²) (1 + 2x) - 1) / u` in `u - 1 / 2`, where `u = x / (x + 4)`", erfc_ratio,
        lambda t: t + 0.51, (-0.5, 0.3726, 23), None),
    Fit("LGAMMA", "`(lgamma(2 + t) / t - digamma(2)) / t`", lgamma_rest, lambda _: 1, (-0.5, 1, 21), None),
    Fit("LGAMMA_FAR", "`x` times what Stirling's formula leaves of `lgamma(x)`, in `1 / x²`",
        of_root(stirling_rest), lambda _: 1, (0, 1 / 9, 12), None),
    Fit("DIGAMMA", "`(q(2 + t) - q(2)) / t`, where `q(x)` is `digamma(x)` over the distance from its root",
        digamma_rest, lambda _: 1, (-1, 1, 30), None),
    Fit("DIGAMMA_FAR", "`(log x - 1 / 2x - digamma(x)) x²` in `1 / x²`",
        of_root(lambda w: (-mp.log(w) - w / 2 - mp.digamma(1 / w)) / w**2), lambda _: 1,
        (0, 1 / 9, 13), None),
    Fit("I0E", "`i0e(x) (1 + x)` in `x / 4 - 1`", bessel(0, False), lambda _: 1, (-1, 1, 31), None),
    Fit("I0E_FAR", "`i0e(x) √x` in `16 / x - 1`", bessel(0, True), lambda _: 1, (-1, 1, 25), None),
    Fit("I1E", "`i1e(x) (1 + x)² / x` in `x / 4 - 1`", bessel(1, False), lambda _: 1, (-1, 1, 31), None),
    Fit("I1E_FAR", "`i1e(x) √x` in `16 / x - 1`", bessel(1, True), lambda _: 1, (-1, 1, 25), None),
    Fit("ATAN", "`atan(x) / x` in `x²`", of_root(lambda x: mp.atan(x) / x), lambda _: 1, (0, 1, 11), None),
    Fit("ERFINV", "`erfinv(x) / x` in `-log(1 - x²) - 25 / 8`", erfinv_ratio, lambda t: 1 / erfinv_ratio(t),
        (-3.125, 3.125, 19), None),
    Fit("ERFINV_LONG", "`erfinv(x) / x` in `-log(1 - x²) - 2`", lambda t: erfinv_ratio(t - 1.125),
        lambda t: 1 / erfinv_ratio(t - 1.125), (-2, 2, 24), None, long=6),
]  # fmt: skip


def main() -> None:
    print("//! Polynomials, lowest degree first. Generated by `scripts/fit_polynomials.py`.\n")
    print("use super::Polynomial;")
    for fit in FITS:
        fits = [remez(fit, *span) for span in (fit.single, fit.double) if span]
        lists = [f"&{[float(c) for c in coefficients]}" for coefficients, _ in fits]
        errors = " and ".join(f"{float(error):.1e}" for _, error in fits)
        print(f"\n/// {fit.summary}, to a weighted error of {errors}.")
        if fit.double:
            print(
                f"pub const {fit.name}: Polynomial = Polynomial {{ single: {lists[0]}, double: {lists[1]} }};"
            )
        else:
            print(f"pub const {fit.name}: &[f64] = {lists[0]};")
        if fit.long:
            lows = [float(c - float(c)) for c in fits[0][0][: fit.long]]
            print("/// What rounding took from the first of those.")
            print(f"pub const {fit.name}_LOW: &[f64] = &{lows};")


if __name__ == "__main__":
    main()
