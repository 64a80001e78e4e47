import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, curved, random_field

import jaxfem as jf

MESH = curved((2, 2))
SPACES = {"v": jf.Space(MESH, 2, 2), "T": jf.Space(MESH, 2), "p": jf.Space(MESH, 1, None, True)}


def by_name(u, grad, x, c):
    source = {"T": grad["T"] @ u["v"], "p": -jnp.trace(grad["v"])}
    return source, {"v": c["k"] * grad["v"] - u["p"] * jnp.eye(2)}


def by_place(u, grad, x, c):
    return (0, grad[1] @ u[0], -jnp.trace(grad[0])), (c["k"] * grad[0] - u[2] * jnp.eye(2), 0, 0)


OP = jf.Operator(SPACES, by_name, boundary={"xmax": lambda u, x, n, c: {"T": u["v"] @ n}})


def test_names_give_what_a_tuple_gives_though_jit_sorts_them():
    spaces, fields = tuple(SPACES.values()), random_field(tuple(SPACES.values()))
    plain = jf.Operator(spaces, by_place, boundary={"xmax": lambda u, x, n, c: (0, u[0] @ n, 0)})
    named = jax.jit(lambda op, u: op(u, {"k": 2.0}))(OP, dict(zip(SPACES, fields, strict=True)))
    assert_close([named[name] for name in SPACES], plain(fields, {"k": 2.0}), 1e-14)
    through_jit = jax.tree.map(lambda leaf: leaf, OP)
    np.testing.assert_array_equal(through_jit.element_unknowns(), plain.element_unknowns())


def test_a_missing_field_is_zero_and_fields_get_their_spaces():
    fields = OP.fields({"T": random_field(SPACES["T"])})
    assert list(fields) == ["v", "T", "p"] and fields["p"].space.discontinuous
    assert fields["v"].array.shape == SPACES["v"].shape and not fields["v"].array.any()


def operator(point):
    return jf.Operator(SPACES, point)


C, CHOICES = {"k": 1.0}, "The fields are: 'v', 'T', 'p'"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: OP({"w": 0.0}, C), f"u has the unknown field 'w'. {CHOICES}"),
        (lambda: OP({"T": jnp.zeros(3)}, C), r"u\['T'\] must have the space's shape \(25,\)"),
        (lambda: OP(jnp.zeros(3), C), f"dictionary by field.*{CHOICES}"),
        (lambda: OP(None, {"K": 1.0}), f"Unknown key 'k'.*{CHOICES}.*params are: 'K'"),
        (lambda: operator(lambda u, g, x, _: ({"T": u["t"]}, 0))(None), f"key 't'.*{CHOICES}"),
        (lambda: operator(lambda u, g, x, _: ({"t": 1.0}, 0))(None), f"field 't'. {CHOICES}"),
        (
            lambda: operator(lambda u, g, x, _: (0, {"v": g["T"]}))(None),
            r"flux\['v'\] must have shape \(2, 2\), or be 0, not \(2,\)",
        ),
        (lambda: jf.solve(OP, C, {"xmin": {"t": 0.0}}), rf"\['xmin'\] has the unknown.*{CHOICES}"),
        (lambda: jf.solve(OP, C, {"xmin": 0.0}), f"dictionary by field.*{CHOICES}"),
        (lambda: jf.solve(OP, C, {"xmin": {"p": 0.0}}), r"\['p'\] is for a discontinuous space"),
        (lambda: jf.solve(OP, C, {"xmin": {"T": jf.Normal(0)}}), "needs a space with components=2"),
        (lambda: jf.solve(OP, C, {"xmin": {"v": jf.Normal([0, 0])}}), r"'xmin'.*shape \(\)"),
        (lambda: jf.solve(OP, C, {"xmin": {"v": jf.Tangential([0, 0, 0])}}), r"shape \(2,\)"),
        (lambda: jf.solve(OP, C, initial={"t": 1.0}), f"initial has the unknown.*{CHOICES}"),
        (lambda: jf.evolve(OP, None, 1, 1, C, mass={"t": 1}), f"mass has the unknown.*{CHOICES}"),
        (lambda: jf.evolve(OP, None, 1, 1, C, forcing=lambda t: C), "only one of the two"),
        (lambda: jf.evolve(OP, None, 1, 1, C), r"u\['p'\] looks like a constraint"),
        (lambda: jf.evolve(OP, None, 0, 1, C), "dt must be positive"),
        (lambda: jf.Tangential(1.0), "must be a vector"),
        (lambda: jf.Operator({0: SPACES["T"]}, by_name), "names of fields must be"),
        (lambda: jf.Operator({"T": MESH}, by_name), "must be a Space"),
    ],
)
def test_mistakes_raise_at_once_and_name_the_choices(mistake, message):
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        mistake()
