"""Normal and tangential conditions, and reactions, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, everywhere, l2_error, with_hanging_nodes

import jaxfem as jf

pytestmark = pytest.mark.unoptimised

POLAR = lambda x: x[0] * jnp.array([jnp.cos(x[1]), jnp.sin(x[1])])
TURN = jax.scipy.linalg.expm(np.cross(np.eye(3), [0.3, 0.5, 0.7]))


def hooke(grad_u):
    return grad_u + grad_u.T + 2 * jnp.trace(grad_u) * jnp.eye(len(grad_u))


def elastic(mesh, degree, **options):
    return jf.Operator(
        jf.Space(mesh, degree, mesh.dim), lambda u, g, x, _: (0, hooke(g)), **options
    )


@pytest.fixture(scope="module")
def squeezed_block():
    """A block in SI units, turned in space, between frictionless plates."""
    mesh = with_hanging_nodes(jf.box((2, 2, 2)), 1).transform(lambda x: 1e-3 * TURN @ x)
    op, lower = elastic(mesh, 1), dict.fromkeys(["xmin", "ymin", "zmin"], jf.Normal(0.0))

    @jax.jit
    def squeeze(strains):
        upper = {f"{a}max": jf.Normal(1e-3 * e) for a, e in zip("xyz", strains, strict=True)}
        solution = jf.solve(op, None, lower | upper)
        return solution.value, solution.reaction("ymax")

    return op.space.positions(), squeeze


@pytest.mark.slow
@given(st.lists(st.integers(-99, 99), min_size=3, max_size=3).filter(lambda e: sum(e) + e[1]))
def test_normal_values_meet_at_edges_and_corners(squeezed_block, strains):
    (x, squeeze), strain = squeezed_block, TURN @ np.diag(strains) @ TURN.T / 1e4
    u, force = squeeze(np.array(strains) / 1e4)
    assert_close(u, x @ strain, 1e-9)
    assert_close(force, 1e-6 * hooke(strain) @ TURN[:, 1], 1e-8)


@pytest.mark.slow
def test_conditions_on_curved_walls_keep_the_order():
    """Lamé's ring is widened inside and twisted outside."""
    radial = lambda r: r / 3 + 2 / (3 * r)
    twist = lambda r: r - 1 / r
    turned = lambda x: jnp.array([-x[1], x[0]])
    exact = lambda x: (radial(r := jnp.sqrt(x @ x)) * x + twist(r) * turned(x)) / r
    on_cut = lambda u, x, n, _: -hooke(jax.jacfwd(exact)(x)) @ n

    def error(cells):
        mesh = jf.box((cells, 2 * cells), (1, 0), (2, 1.5)).transform(POLAR, 2)
        op = elastic(mesh, 2, boundary=everywhere(mesh, on_cut))
        along = jf.Tangential(lambda x: exact(x) + 5 * x)  # the normal part is ignored
        conditions = {"xmin": jf.Normal(-1.0), "xmax": along, "ymin": (None, lambda x: exact(x)[1])}
        return l2_error(op.space, jf.solve(op, None, conditions).value, exact)

    coarse, fine = error(4), error(8)
    assert np.log2(coarse / fine) > 2.8 and fine < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("point", [lambda u, g, x, _: (0, hooke(g)), lambda u, g, x, _: (0, g)])
def test_the_shift_along_a_tilted_channel_is_removed(point):
    turn = np.array([[0.8, -0.6], [0.6, 0.8]])
    space = jf.Space(jf.box((3, 2), periodic=(0,)).transform(lambda x: turn @ x), 2, 2)
    walls = {"ymin": jf.Normal(0.0), "ymax": jf.Normal(0.5)}
    u = jf.solve(jf.Operator(space, point), None, walls, initial=turn[:, 0]).value
    assert_close(u, space.interpolate(lambda x: 0.5 * (x @ turn[:, 1]) * turn[:, 1]), 1e-9)


def test_reactions_balance_the_load_and_split_corners_by_their_flux():
    mesh = jf.box((4, 3)).transform(lambda x: x**1.5)
    op = jf.Operator(jf.Space(mesh, 2), lambda u, grad_u, x, f: (-f, grad_u))

    def inflows(f):
        values = lambda x: x[0] ** 2 + 3 * x[0] * x[1]
        solution = jf.solve(op, f, dict.fromkeys(["xmin", "xmax", "ymin", "ymax"], values))
        return jnp.stack([solution.reaction(name) for name in mesh.boundary_names])

    (exact, other), slopes = jax.jit(jax.vmap(lambda f: jax.jvp(inflows, (f,), (1.0,))))(
        jnp.array([-2.0, 50.0])
    )
    np.testing.assert_allclose(exact, [-1.5, 3.5, -1.5, 1.5], 1e-10)
    assert other.sum() == pytest.approx(-50, 1e-10) and slopes[1].sum() == pytest.approx(-1, 1e-10)


@pytest.mark.slow
def test_each_roller_reacts_along_its_own_direction(devices):
    mesh = jf.box((3, 3)).name_boundary("load", lambda x: x[0] + x[1] > 1.7)
    space = jf.Space(mesh, 2, 2, devices=devices(2))
    load = {"load": lambda u, x, n, _: {"u": -jnp.array([3.0, 6.0])}}
    op = jf.Operator({"u": space}, lambda u, g, x, _: (0, {"u": hooke(g["u"])}), boundary=load)
    solution = jf.solve(op, None, {"xmin": {"u": (0.0, None)}, "ymin": {"u": jf.Normal(0.0)}})
    np.testing.assert_allclose(solution.reaction("xmin")["u"], [-2, 0], atol=1e-9)
    np.testing.assert_allclose(solution.reaction("ymin")["u"], [0, -4], atol=1e-9)
    with pytest.raises(ValueError, match=r"'load' has no Dirichlet.*are: 'xmin', 'ymin'"):
        solution.reaction("load")
    with pytest.raises(ValueError, match="Unknown boundary 'top'"):
        solution.reaction("top")


@pytest.mark.slow
def test_faces_of_two_boundaries_react_for_the_one_that_wins():
    mesh = jf.box((4, 2)).name_boundary("heater", lambda x: (x[1] < 0.1) & (x[0] < 0.25))
    ramp = lambda x: -2 * x[1]
    conditions = {"ymin": ramp, "ymax": ramp, "heater": ramp}
    solution = jf.solve(jf.Helmholtz(jf.Space(mesh, 2)), None, conditions)
    inflows = [solution.reaction(name) for name in ("heater", "ymin")]
    np.testing.assert_allclose(inflows, [0.5, 1.5], 1e-10)
