"""Where a constant or a rigid motion is free, data must balance as well as the mesh can tell."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, everywhere, scrambled

import jaxfem as jf

pytestmark = pytest.mark.unoptimised


def is_solved(op, params, **options):
    return bool(jf.solve(op, params, throw=False, **options).converged)


def test_a_slight_surplus_is_refused_but_the_error_of_quadrature_is_not():
    def point(u, grad_u, x, params):
        wave, step, surplus = params
        sources = jnp.array([jnp.cos(jnp.pi * x[0]), (x[0] < 0.3) - 0.3, 1])
        return -jnp.array([wave, step, surplus]) @ sources, grad_u

    op = jf.Operator(jf.Space(scrambled((12, 12), jitter=0.2), 2), point)
    assert is_solved(op, (1.0, 0.0, 0.0))
    assert is_solved(op, (1.0, 0.3, 0.0))
    for surplus in 5e-3, 1e-5:
        assert not is_solved(op, (1.0, 0.0, surplus))


def test_a_source_may_jump_anywhere_in_a_cell():
    point = lambda u, grad_u, x, known: (known[0] - (x[0] < known[0]) - known[1], grad_u)
    op = jf.Operator(jf.Space(jf.box(64), 2), point)
    assert all(is_solved(op, (float(place), 0.0)) for place in np.linspace(31, 32, 41) / 64)
    assert not is_solved(op, (0.5, 1e-4))


@pytest.mark.slow
def test_sources_must_match_the_fluxes_and_a_given_right_side_must_sum_to_zero():
    mesh = jf.box((8, 8))
    space, cooled = jf.Space(mesh, 2), everywhere(mesh, lambda u, x, normal, flux: flux)
    op = jf.Operator(space, lambda u, grad_u, x, _: (-1.0, grad_u), boundary=cooled)
    assert is_solved(op, 0.25)
    with pytest.raises(RuntimeError, match="sum to zero"):
        jf.solve(op, 0.2495)
    load = lambda f: jf.Helmholtz(space, 0, 1)(space.interpolate(f))
    wave = lambda x: jnp.exp(x[0]) - np.e + 1
    assert is_solved(jf.Helmholtz(space), None, rhs=load(wave))
    assert not is_solved(jf.Helmholtz(space), None, rhs=load(lambda x: wave(x) + 0.003))


@pytest.mark.slow
def test_a_polygon_may_miss_the_balance_of_its_circle():
    turn = lambda x: (1 + x[1]) * jnp.array([jnp.cos(x[0]), jnp.sin(x[0])])
    ring = jf.box((48, 2), upper=(2 * np.pi, 1), periodic=[0]).transform(turn)
    flux = {"ymax": lambda u, x, normal, _: 0.75}
    op = jf.Operator(jf.Space(ring, 2), lambda u, grad_u, x, _: (-1.0, grad_u), boundary=flux)
    assert is_solved(op, None)


def elasticity(u, grad_u, x, params):
    return 0, grad_u + grad_u.T + jnp.trace(grad_u) * jnp.eye(len(x))


@pytest.mark.slow
@pytest.mark.parametrize(("cells", "name"), [((4, 3), "direct"), ((3, 2, 2), "multigrid")])
def test_a_free_body_neither_shifts_nor_turns_and_refuses_a_torque(cells, name):
    dim = len(cells)
    mesh = jf.box(cells, lower=1, upper=(4, 2, 1.5)[:dim])
    space = jf.Space(mesh, 2, dim)
    loads = everywhere(mesh, lambda u, x, normal, stress: -stress @ normal)
    op = jf.Operator(space, elasticity, boundary=loads)
    strain = np.array([[1, 2, 0], [2, -3, 1], [0, 1, 5.0]])[:dim, :dim]
    stress, centre = elasticity(0, strain, strain, None)[1], np.array([2.5, 1.5, 1.25])[:dim]
    # With this turn added, the stretched body has no mean of x × u.
    moments = np.array([9, 1, 0.25])[:dim]
    turn = strain * np.subtract.outer(moments, moments) / np.add.outer(moments, moments)
    expected = space.interpolate(lambda x: (strain + turn) @ (x - centre))
    assert_close(jf.solve(op, stress, preconditioner=name).value, expected, 1e-7)
    with pytest.raises(RuntimeError, match="moments"):
        jf.solve(op, stress.at[0, 1].add(0.05), preconditioner=name)


@pytest.mark.slow
def test_rollers_that_let_a_body_turn_about_a_corner_refuse_a_torque():
    mesh = jf.box((3, 3))
    loads = {"xmax": lambda u, x, normal, force: -jnp.array([force * (x[1] - 0.5), 0])}
    op = jf.Operator(jf.Space(mesh, 2, 2), elasticity, boundary=loads)
    turning, held = ({"xmin": a, "ymin": a[::-1]} for a in ((None, 0.0), (0.0, None)))
    assert not is_solved(op, 1.0, dirichlet=turning)
    assert is_solved(op, 1.0, dirichlet=held)


@pytest.mark.slow
def test_rollers_hold_a_slender_beam_with_a_haunch():
    haunch = lambda x: jnp.array([x[0], x[1] * (1 + 0.3 * jnp.maximum(x[0] - 19, 0))])
    space = jf.Space(jf.box((20, 2), upper=(20, 1)).transform(haunch), 2, 2)
    heavy = lambda *known: (jnp.array([0, 1.0]), elasticity(*known)[1])
    rollers = {"xmin": (0.0, None), "xmax": (None, 0.0)}
    sag = -jf.solve(jf.Operator(space, heavy), dirichlet=rollers).value[:, 1].min()
    assert sag == pytest.approx(5 * 40**4 / (384 * 8 / 3 / 12), 0.01)  # a beam on two supports


@pytest.mark.slow
def test_a_part_of_the_mesh_that_nothing_holds_cannot_take_up_a_source():
    points = [(x + shift, y) for shift in (0, 2) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
    mesh = jf.mesh_from_arrays(points, [[0, 1, 2, 3], [4, 5, 6, 7]], {"wall": [[0, 3]]}).refine()
    op = jf.Operator(jf.Space(mesh, 2), lambda u, grad_u, x, f: (-f * (x[0] > 1.5), grad_u))
    for source in 1.0, 1e-6:
        assert not is_solved(op, source, dirichlet={"wall": 1.0})
