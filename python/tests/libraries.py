"""Programs written with JAX's libraries. Each gives a scalar function, then its arguments.

Usage: python libraries.py [NAME]...   checks each value and gradient against JAX, and times both compilers.
It needs flax, equinox, diffrax, optimistix, numpyro, blackjax and mujoco-mjx.
"""

import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import random

import abaca

KEY = random.key(0)


def normal(*shape):
    return jnp.asarray(np.random.default_rng(len(shape)).standard_normal(shape), "float32")


def flax_transformer():
    import flax.linen as nn

    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(100, 64)(tokens)
            for _ in range(2):
                x += nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
                hidden = nn.Dropout(0.1, deterministic=False)(nn.gelu(nn.Dense(256)(nn.LayerNorm()(x))))
                x += nn.Dense(64)(hidden)
            return nn.Dense(100)(x)

    def loss(params, tokens, key):
        logits = Model().apply(params, tokens, rngs={"dropout": key})
        return -jnp.take_along_axis(nn.log_softmax(logits[:, :-1]), tokens[:, 1:, None], 2).mean()

    tokens = random.randint(KEY, (8, 32), 0, 100)
    return loss, jax.jit(Model().init)(KEY, tokens), tokens, KEY


def flax_convnet():
    from flax import nnx

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Conv(3, 16, (3, 3), rngs=rngs),
        nnx.GroupNorm(16, 4, rngs=rngs),
        nnx.relu,
        lambda x: nnx.max_pool(x, (2, 2), (2, 2)),
        nnx.Conv(16, 32, (3, 3), rngs=rngs),
    )
    graph, state = nnx.split(model)
    return lambda state, x: (nnx.merge(graph, state)(x) ** 2).mean(), state, normal(8, 16, 16, 3)


def equinox_recurrence():
    import equinox as eqx
    import equinox.internal

    def loss(cell, xs):
        step = lambda state: (state[0] + 1, cell(xs[state[0]], state[1]))
        more = lambda state: state[0] < len(xs)
        start = 0, jnp.zeros(16)
        return equinox.internal.while_loop(more, step, start, max_steps=len(xs), kind="checkpointed")[1].sum()

    return loss, eqx.nn.GRUCell(4, 16, key=KEY), normal(50, 4)


def adaptive_ode():
    import diffrax

    def loss(k, start):
        term = diffrax.ODETerm(lambda t, y, k: jnp.stack([k[0] - k[1] * y[1], k[2] * y[0] - k[3]]) * y)
        options = {
            "saveat": diffrax.SaveAt(ts=jnp.linspace(0, 5, 20)),
            "stepsize_controller": diffrax.PIDController(1e-5, 1e-5),
        }
        return (diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 5, 0.1, start, k, **options).ys ** 2).mean()

    return loss, jnp.array([1.5, 1, 1, 3]), jnp.ones(2)


def stochastic_ode():
    import diffrax

    def loss(k, key):
        noise = diffrax.VirtualBrownianTree(0, 1, 1e-3, (), key)
        drift, diffusion = diffrax.ODETerm(lambda t, y, k: -k[0] * y), lambda t, y, k: k[1] * y
        terms = diffrax.MultiTerm(drift, diffrax.ControlTerm(diffusion, noise))
        return diffrax.diffeqsolve(terms, diffrax.Heun(), 0, 1, 0.01, 1.0, k).ys[0]

    return loss, jnp.array([0.5, 0.3]), KEY


def implicit_root():
    import lineax
    import optimistix

    def loss(b):
        residual = lambda y, b: y**3 + 3 * y - jnp.roll(y, 1) - jnp.roll(y, -1) - b
        linear = lineax.BiCGStab(1e-5, 1e-5)
        solver, adjoint = (
            optimistix.Newton(1e-4, 1e-4, linear_solver=linear),
            optimistix.ImplicitAdjoint(linear),
        )
        return (optimistix.root_find(residual, solver, jnp.zeros(20), b, adjoint=adjoint).value ** 2).sum()

    return loss, normal(20)


def quasi_newton():
    import optimistix

    def loss(target):
        energy = lambda y, target: (jnp.cosh(y - target) + 0.5 * y**2).sum()
        adjoint = optimistix.RecursiveCheckpointAdjoint()
        return optimistix.minimise(
            energy, optimistix.BFGS(1e-4, 1e-4), jnp.zeros(10), target, adjoint=adjoint
        ).value.sum()

    return loss, normal(10)


def hierarchical_model(x, group, y):
    import numpyro
    import numpyro.distributions as dist

    scale = numpyro.sample("scale", dist.Gamma(2.0, 2.0))
    offsets = numpyro.sample("offsets", dist.StudentT(4.0, 0, scale).expand([10]))
    weights = numpyro.sample("weights", dist.Normal().expand([5]))
    numpyro.sample("y", dist.Bernoulli(logits=x @ weights + offsets[group]), obs=y)


def numpyro_density():
    from numpyro.infer.util import initialize_model

    data = normal(1000, 5), jnp.arange(1000) % 10, normal(1000) > 0
    model = initialize_model(KEY, hierarchical_model, model_args=data)
    return model.potential_fn, model.param_info.z


def numpyro_elbo():
    import numpyro
    import numpyro.distributions as dist

    def model(counts):
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(8)))
        numpyro.sample("counts", dist.Multinomial(36, shares), obs=counts)

    def guide(counts):
        numpyro.sample("shares", dist.Dirichlet(numpyro.param("alpha")))

    elbo = numpyro.infer.Trace_ELBO(num_particles=16)
    return (
        lambda params, key: elbo.loss(key, params, model, guide, jnp.arange(1, 9)),
        {"alpha": jnp.full(8, 2.0)},
        KEY,
    )


def blackjax_chain(algorithm, **options):
    def mean_square(scales, key):
        sampler = algorithm(lambda z: -((z / scales) ** 2).sum() / 2, 0.2, jnp.ones(10), **options)
        step = lambda state, key: (new := sampler.step(key, state)[0], new.position)
        return (jax.lax.scan(step, sampler.init(jnp.ones(10)), random.split(key, 20))[1] ** 2).mean()

    return mean_square, jnp.linspace(0.5, 2, 10), KEY


def blackjax_hmc():
    import blackjax

    return blackjax_chain(blackjax.hmc, num_integration_steps=10)


def blackjax_nuts():
    import blackjax

    return blackjax_chain(blackjax.nuts)


def mujoco_pendulum():
    import mujoco
    from mujoco import mjx

    link = '<body pos="0 0 -.3"><joint axis="0 1 0"/><geom size=".05" pos="0 0 -.2" contype="0"/>{}</body>'
    bodies = link.format(link.format(link.format("")))
    xml = f'<mujoco><option jacobian="sparse"/><worldbody>{bodies}</worldbody></mujoco>'
    model = mjx.put_model(mujoco.MjModel.from_xml_string(xml))
    data = mjx.make_data(model)

    def height(angles):
        step = lambda data, _: (mjx.step(model, data), None)
        return jax.lax.scan(step, data.replace(qpos=angles), None, 50)[0].xpos[-1, 2]

    return height, jnp.array([0.5, -0.3, 0.2])


def scipy_mixture():
    from jax.scipy import special, stats

    def likelihood(p, x):
        parts = [stats.gamma.logpdf(x, p[0]), stats.t.logpdf(x, p[1]), stats.norm.logcdf(x, p[2])]
        return special.logsumexp(jnp.stack(parts), 0).mean() + special.gammainc(p[0], x).mean()

    return likelihood, jnp.array([2.0, 4.0, 1.0]), jnp.abs(normal(2000)) + 0.1


def scipy_poisson_equation():
    def energy(source):
        stencil = jnp.array([[0, -1, 0], [-1, 4.1, -1], [0, -1, 0]])
        laplacian = lambda u: jax.scipy.signal.convolve2d(u, stencil, "same")
        u = jax.scipy.sparse.linalg.cg(laplacian, source, tol=1e-6)[0]
        return (jax.scipy.ndimage.map_coordinates(u, [jnp.linspace(0, 31, 50)] * 2, 1) ** 2).sum()

    return energy, normal(32, 32)


PROGRAMS = [
    *(flax_transformer, flax_convnet, equinox_recurrence, adaptive_ode, stochastic_ode, implicit_root),
    *(quasi_newton, numpyro_density, numpyro_elbo, blackjax_hmc, blackjax_nuts, mujoco_pendulum),
    *(scipy_mixture, scipy_poisson_equation),
]
# JAX cannot differentiate its `while` loops.
VALUE_ONLY = [blackjax_nuts]


def median_seconds(function, args):
    times, end = [], time.perf_counter() + 0.5
    while time.perf_counter() < end or len(times) < 3:
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(names):
    ratios = []
    for program in (program for program in PROGRAMS if not names or program.__name__ in names):
        function, *args = program()
        for stage in [function] + [jax.grad(function)] * (program not in VALUE_ONLY):
            label = f"{program.__name__} {'value' if stage is function else 'gradient'}"
            ours, theirs = abaca.jit(stage), jax.jit(stage)
            try:
                got, want = (
                    jnp.hstack([x.ravel() for x in jax.tree.leaves(f(*args))]) for f in (ours, theirs)
                )
            except abaca.Error as error:
                print(f"{label:34} {error}", flush=True)
                continue
            seconds = median_seconds(ours, args), median_seconds(theirs, args)
            ratios.append(seconds[1] / seconds[0])
            error = abs(got - want).max() / abs(want).max()
            print(
                f"{label:34} error {error:.0e}  {seconds[0] * 1e3:8.3f} ms  {ratios[-1]:5.2f}x JAX",
                flush=True,
            )
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
