"""The exported file, through the command."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import assert_close
from jax import lax

import abaca

X = np.float32([0.5, -1.0, 2.0])


def test_the_manuals_first_example_runs(command, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/jax.md").read_text()
    monkeypatch.chdir(command.program.parent)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]:
        exec(code, names)
    want = jax.value_and_grad(names["loss"])(names["params"], names["x"])
    assert_close((names["value"], names["gradient"]), want)
    assert_close(command("grad", "--wrt", "0,1"), want)


def test_arguments_are_any_pytree_and_inputs_go_by_position_or_name(command):
    def function(params, scale, *more, power):
        return {"y": params["act"](params["w"] * scale) ** power, "n": more[0][1] + 1}

    params = {"w": np.linspace(0, 1, 3), "act": jnp.tanh, "label": "fixed"}
    abaca.export(command.program, function, params, 0.5, (None, 3), power=jax.ShapeDtypeStruct((), "float32"))
    want = function(params, 0.5, (None, jnp.int32(3)), power=2.0)
    np.savez(command.inputs, params["w"], 0.5, 3, 2.0)
    assert_close(command("run"), want)
    np.savez_compressed(
        command.inputs, **{"power": 2.0, "more[0][1]": 3, "scale": 0.5, "params['w']": params["w"]}
    )
    assert_close(command("run"), want)
    np.savez(command.inputs, params["w"], 0.5, 2**40, 2.0)
    with pytest.raises(RuntimeError, match="input 2: .* does not fit in i32"):
        command("run")
    np.savez(command.inputs, X, X, 3, 2.0)
    with pytest.raises(RuntimeError, match=r"input 1, scale, to be f32\[\], got f32\[3\]"):
        command("run")


def test_keys_and_bf16_pass_through_files(command):
    def function(keys, x):
        return jax.random.split(keys[1]), x * 2, jax.random.bits(jax.random.fold_in(closed_over, 1), (3,))

    closed_over = jax.random.key(5)
    args = jax.random.split(jax.random.key(1)), jnp.asarray(X, jnp.bfloat16)
    assert_close(command.export(function, *args)("run"), function(*args), tolerance=0)


@pytest.mark.parametrize("executor", ["compiled", "eager", "reference"])
def test_constants_reach_every_nested_function(command, executor):
    a, b, c, d, e = (X * scale for scale in (1, 2, 3, 4, 5))
    scaled = jax.custom_jvp(jax.jit(lambda x: x * d))
    scaled.defjvp(lambda x, t: (scaled(*x), t[0] * e))

    def function(x):
        x = lax.cond(x[0] > 0, jax.jit(lambda x: x * a), jax.jit(lambda x: x + b), x)
        x = lax.scan(lambda x, _: (jax.checkpoint(jax.jit(lambda x: jnp.sin(x + c)))(x), None), x, None, 2)[0]
        count = lax.while_loop(
            jax.jit(lambda n: n < b.sum() + (n * 0 + a)[2]), jax.jit(lambda n: (n + c)[0]), 0.0
        )
        return (scaled(x) * count).sum()

    assert_close(command.export(function, X)("grad", "--executor", executor), jax.value_and_grad(function)(X))


def test_a_users_own_relu_keeps_its_own_rule(command):
    @jax.custom_jvp
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda tangent, *_: tangent)
    assert_close(command.export(lambda x: relu(x).sum(), X)("grad"), [np.float32(2.5), np.ones_like(X)])


def test_a_reverse_rule_need_not_be_linear(command):
    clipped = jax.custom_vjp(lambda x, _: x)
    clipped.defvjp(lambda x, limit: (x, limit), lambda limit, ct: (jnp.clip(ct, -limit, limit), None))
    command.check(lambda x, limit: (clipped(x, limit) ** 2).sum(), X, 1.5)


def test_a_forward_rule_may_hold_a_loop_that_jax_cannot_transpose(command):
    halved = jax.custom_jvp(lambda x: x / 8)
    steps = lambda t: lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] / 2), (0, t))[1]
    halved.defjvps(lambda tangent, *_: steps(tangent))
    assert_close(command.export(lambda x: halved(x).sum(), X)("grad")[1], np.full_like(X, 0.125))


def test_an_unused_result_of_a_rule_adds_no_nan(command):
    both = jax.custom_jvp(lambda x, y: (x, y))
    both.defjvp(lambda values, tangents: (values, tangents))
    command.check(lambda x: both(x, jnp.sqrt(x))[0], 0.0)


def test_a_rule_does_not_repeat_the_call(command):
    solved = jax.custom_jvp(lambda x: lax.while_loop(lambda y: y < 9, lambda y: y * 2, x))
    solved.defjvp(lambda x, t: (y := solved(*x), t[0] * y / x[0]))
    command.check(solved, 1.5)
    assert command.program.read_bytes().count(b"custom_call") == 1


def test_text_that_jax_0_10_printed_still_runs(command):
    command.program = Path(__file__).parents[2] / "jaxpr/tests/it/sample.jaxpr"
    np.savez(command.inputs, np.float32([1, 2, 3, 4]), np.sin(np.arange(12) * 2 + 1).reshape(3, 4), [2, 0])
    gradient = [
        [7.704348, 7.073406, 14.154196, 14.88689],
        [2.2844307, 12.720178, 15.65872, 16.91535],
        [7.0468836, 11.509553, 13.188919, 12.555725],
    ]
    assert_close(command("grad"), [np.float32(11.599575), np.float32(gradient)])


def untraceable(x, tangents):
    raise ValueError("no rule yet")


@pytest.mark.parametrize(
    "rule, words",
    [
        (untraceable, "ValueError: no rule yet"),
        (lambda x, t: (x[0], t[0] * jax.pure_callback(np.sin, x[0], x[0])), "Python, at test_export.py:"),
    ],
)
def test_a_bad_rule_is_an_error_only_when_differentiated(command, rule, words):
    @jax.custom_jvp
    def mine(x):
        return x

    mine.defjvp(rule)
    assert_close(command.export(lambda x, y: mine(x).sum() * y, X, 2.0)("run"), np.float32(3))
    assert_close(command("grad", "--wrt", "1")[1], np.float32(1.5))
    with pytest.raises(RuntimeError, match=f"cannot differentiate `mine`.*{words}"):
        command("grad")


def test_an_error_names_the_primitive_and_the_line_and_keeps_the_old_file(command):
    def function(x):
        return lax.scan(lambda x, _: (jax.pure_callback(np.sin, x, x), None), x, None, 2)[0]

    before = command.export(jnp.sin, X).program.read_bytes()
    with pytest.raises(
        abaca.Error, match=f"pure_callback: .* test_export.py:{function.__code__.co_firstlineno + 1}"
    ):
        abaca.export(command.program, function, X)
    assert command.program.read_bytes() == before
    assert sorted(command.program.parent.iterdir()) == [command.program, command.inputs]
