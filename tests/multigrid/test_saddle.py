"""Mixed problems that a user writes, by the direct solver and by multigrid."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, assert_close, everywhere, l2_error, scrambled, with_hanging_nodes

import jaxfem as jf

pytestmark = [pytest.mark.slow, pytest.mark.unoptimised]


def stokes(fields, gradients, x, params):
    """The velocity (y, x) and the pressure −η (x + 2y) solve it, with any factor."""
    (_, p), (grad_v, _), (eta, factor) = fields, gradients, params
    stress = eta * (grad_v + grad_v.T) - p * jnp.eye(2)
    return (eta * jnp.array([1.0, 2.0]), factor * jnp.trace(grad_v)), (stress, jnp.zeros(2))


def pressure_first(fields, gradients, x, params):
    sources, fluxes = stokes(fields[::-1], gradients[::-1], x, params)
    return sources[::-1], fluxes[::-1]


@pytest.mark.parametrize(
    ("discontinuous", "order", "preconditioner", "most"),
    [
        (False, -1, "direct", 6),
        (True, 1, "direct", 6),
        (True, -1, "multigrid", 40),
        (False, 1, "multigrid", 60),
    ],
)
def test_stokes_flow_in_any_order_and_units(
    discontinuous, order, preconditioner, most, many_levels
):
    mesh = with_hanging_nodes(scrambled((12, 12), jitter=0.1), 1)
    spaces = jf.Space(mesh, 2, 2), jf.Space(mesh, 1, discontinuous=discontinuous)
    op = jf.Operator(spaces[::order], stokes if order == 1 else pressure_first)
    walls = {"all": (lambda x: x[::-1], None)[::order]}
    for params in (1.0, -1.0), (1e9, 1.0), (1e-9, 1e3):
        solution = jf.solve(op, params, walls, preconditioner=preconditioner)
        v, p = solution.value[::order]
        assert l2_error(spaces[0], v, lambda x: x[::-1]) < 1e-7
        exact = lambda x, eta=params[0]: eta * (1.5 - x[0] - 2 * x[1])
        assert l2_error(spaces[1], p, exact) < 1e-6 * params[0]
        assert solution.iterations <= most


@pytest.mark.parametrize(
    "build",
    [
        lambda: jf.box((1, 120), periodic=[0]),
        lambda: jf.box((2, 90), periodic=[0]),
        lambda: jf.box((1, 12, 6), periodic=[0, 2]),
        lambda: with_hanging_nodes(jf.box((3, 3, 3), periodic=[0, 2]), 1).refine(
            lambda x: x[1] > 0.7
        ),
    ],
)
def test_no_front_is_singular_where_cells_wrap_around_or_hang(build):
    mesh = build()
    flow = jf.Flow(
        mesh, everywhere(mesh, jf.NoSlip()), 0, 2, 8 * np.eye(mesh.dim)[0], False, "direct"
    )
    solution = flow.solve(jf.Newtonian(1))
    assert solution.velocity_field.array.max() == pytest.approx(1, 1e-11)
    assert solution.iterations <= 2


@pytest.mark.parametrize("degrees", [(1, 0), (2, 2)])
def test_unstable_pairs_are_solved_too(degrees):
    mesh = jf.box((24, 24))
    spaces = jf.Space(mesh, degrees[0], 2), jf.Space(mesh, degrees[1], discontinuous=True)
    op = jf.Operator(spaces, stokes)
    solution = jf.solve(op, (1.0, -1.0), {"xmin": (0.0, None)}, preconditioner="direct")
    forces, expansion = map(np.array, op(solution.value, (1.0, -1.0)))
    assert forces[spaces[0].boundary_nodes("xmin")].sum(0) == pytest.approx([1, 2], 1e-8)
    assert abs(expansion).max() < 1e-11 and solution.iterations <= 12


def test_multigrid_keeps_the_friction_that_alone_holds_a_flow(many_levels):
    """A plug slides between the walls at the speed 1/β, with a parabola on top."""
    mesh = jf.box((24, 24))
    spaces = jf.Space(mesh, 2, 2), jf.Space(mesh, 1, discontinuous=True)

    def point(fields, gradients, x, _):
        stress = gradients[0] - fields[1] * jnp.eye(2)
        return (jnp.array([-2.0, 0]), -jnp.trace(gradients[0])), (stress, jnp.zeros(2))

    friction = lambda fields, x, normal, beta: (beta * fields[0], 0.0)
    op = jf.Operator(spaces, point, boundary={"ymin": friction, "ymax": friction})
    walls = dict.fromkeys(["ymin", "ymax"], ((None, 0.0), None))

    def top_speed(beta):
        solution = jf.solve(op, beta, walls, preconditioner="multigrid")
        return solution.value[0].max(), solution.iterations

    beta = np.array([0.1, 1e3])
    (speed, iterations), slope = jax.jit(jax.vmap(jax.value_and_grad(top_speed, has_aux=True)))(
        beta
    )
    assert speed == pytest.approx(0.25 + 1 / beta, 1e-7)
    assert slope == pytest.approx(-1 / beta**2, 1e-5)
    assert iterations.max() <= 40


def test_nearly_incompressible_rubber_in_si_units_on_a_mesh_from_gmsh():
    mesh = jf.read_mesh(DATA / "dfg_quad9.msh")
    spaces = jf.Space(mesh, 2, 2), jf.Space(mesh, 1, discontinuous=True)

    def rubber(fields, gradients, x, shear):
        (_, p), (grad_u, _) = fields, gradients
        stress = shear * (grad_u + grad_u.T) - p * jnp.eye(2)
        sources = jnp.array([0, 9.81e3]), jnp.trace(grad_u) + p / 5e9
        return sources, (stress, jnp.zeros(2))

    op, held = jf.Operator(spaces, rubber), everywhere(mesh, (0.0, None))
    held.pop("outlet")
    direct, cycled = (jf.solve(op, 1e6, held, preconditioner=p) for p in ("direct", "multigrid"))
    for pair in zip(cycled.value, direct.value, strict=True):
        assert_close(*pair, 1e-7)
    assert cycled.iterations <= 60
