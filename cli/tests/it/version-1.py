"""The source of `version-1.abaca`. That file stands for those that users keep, so never write it again."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import abaca

TABLE = np.float32([1, 2, 3])


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, cotangent: (jnp.clip(cotangent, -1, 1),))


@jax.custom_jvp
def growth(x):
    return jnp.exp(x)


# Not the true derivative, so that a test can tell the rule from the body at each order.
growth.defjvps(lambda tangent, _, x: 2 * growth(x * 1) * tangent)


def function(params, key):
    step = jax.jit(lambda x: jax.nn.softplus(x * TABLE))
    x, _ = lax.scan(lambda x, _: (step(x), None), clipped(params["x"]), None, 2)
    return (x * jax.random.uniform(key, (3,))).sum() + growth(params["y"])


arguments = {"x": np.float32([-0.5, 0.25, 1]), "y": 0.0}, jax.random.key(7)
abaca.export("version-1.abaca", function, *arguments)
print(jax.value_and_grad(function)(*arguments))
