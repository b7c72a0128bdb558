"""The simulations in JAX, as `rows/src/row.rs` describes them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def oscillator(parameters: Any, steps: int) -> Any:
    step = 0.01

    def slope(x: Any, v: Any) -> tuple[Any, Any]:
        return v, parameters[0] * (1 - x * x) * v - parameters[1] * x

    # Scalars in a tuple spare XLA the stacking and slicing of a vector of two.
    def advance(y: Any, _: None) -> tuple[Any, None]:
        k1 = slope(*y)
        k2 = slope(*(y[i] + k1[i] * (step / 2) for i in (0, 1)))
        k3 = slope(*(y[i] + k2[i] * (step / 2) for i in (0, 1)))
        k4 = slope(*(y[i] + k3[i] * step for i in (0, 1)))
        return tuple(y[i] + (k1[i] + (k2[i] + k3[i]) * 2 + k4[i]) * (step / 6) for i in (0, 1)), None

    (x, v), _ = lax.scan(advance, (1.0, 0.0), length=steps)
    return x * x + v * v


def garch(weights: Any, returns: Any) -> Any:
    def advance(variance: Any, x: Any) -> tuple[Any, Any]:
        return weights[0] + weights[1] * x * x + weights[2] * variance, variance

    _, variances = lax.scan(advance, 1.0, returns)
    return (jnp.log(variances) + returns * returns / variances).sum()


def kalman(variances: Any, positions: Any) -> Any:
    drift, noise = variances

    # The covariance is [[a, b], [b, c]].
    def advance(state: Any, position: Any) -> tuple[Any, Any]:
        x, v, a, b, c = state
        x, a, b, c = x + v * 0.1, a + b * 0.2 + c * 0.01 + drift, b + c * 0.1, c + drift
        error, spread = position - x, a + noise
        first, second = a / spread, b / spread
        state = (x + first * error, v + second * error, a - first * a, b - first * b, c - second * b)
        return state, (error, spread)

    _, (errors, spreads) = lax.scan(advance, (0.0, 0.0, 1.0, 0.0, 1.0), positions)
    return (jnp.log(spreads) + errors * errors / spreads).sum()


def warping(a: Any, b: Any) -> Any:
    def cell(left: Any, given: Any) -> tuple[Any, Any]:
        cost, best = given
        total = cost + jnp.minimum(best, left)
        return total, total

    def row(above: Any, x: Any) -> tuple[Any, None]:
        _, cells = lax.scan(cell, jnp.inf, (jnp.abs(x - b), jnp.minimum(above[:-1], above[1:])))
        return jnp.concatenate([jnp.full(1, jnp.inf), cells]), None

    last, _ = lax.scan(row, jnp.full(len(b) + 1, jnp.inf, b.dtype).at[0].set(0), a)
    return last[-1]


def kepler(means: Any, eccentricities: Any) -> Any:
    def solve(mean: Any, eccentricity: Any) -> Any:
        def misfit(anomaly: Any) -> Any:
            return anomaly - eccentricity * jnp.sin(anomaly) - mean

        def improve(state: Any) -> Any:
            anomaly = state[0] - state[1] / (1 - eccentricity * jnp.cos(state[0]))
            return anomaly, misfit(anomaly)

        return lax.while_loop(lambda state: jnp.abs(state[1]) > 1e-12, improve, (mean, misfit(mean)))[0]

    return jax.vmap(solve)(means, eccentricities)


def orbits(start: Any, steps: int) -> Any:
    def advance(_: Any, state: Any) -> Any:
        positions, velocities = state
        gaps = positions[None] - positions[:, None]
        squares = jnp.square(gaps).sum(-1, keepdims=True) + 0.1
        velocities += (gaps * (1 / (jnp.sqrt(squares) * squares))).sum(1) * 1e-3
        return positions + velocities * 1e-3, velocities

    return lax.fori_loop(0, steps, advance, (start, jnp.zeros_like(start)))[0]
