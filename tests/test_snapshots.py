"""A call gives the result of the functions as they are then, and equal programs compile once."""

import pickle
import types
from statistics import fmean

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import DATA, assert_close, compilations, everywhere

import jaxfem as jf
from jaxfem._tracing import Snapshot

SPEED = 1.0


def in_a_list():
    held = [1.0]
    return lambda: held[0], lambda value: held.__setitem__(0, value)


def in_an_attribute():
    held = types.SimpleNamespace(value=1.0)
    return lambda: held.value, lambda value: setattr(held, "value", value)


def in_an_array(size):
    held = np.ones(size)
    return lambda: jnp.asarray(held)[-1], held.fill


def in_a_global():
    return lambda: SPEED, lambda value: globals().update(SPEED=value)


HOLDERS = in_a_list, in_an_attribute, in_a_global, lambda: in_an_array(3), lambda: in_an_array(5000)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_point_function_sees_what_changed_outside(holder):
    (read, write), space = holder(), jf.Space(jf.box(2), 1)
    op = jf.Operator(space, lambda u, grad_u, x, _: (read() * u, 0))
    for value in 1.0, 2.0, 3, 1.0:
        write(value)
        assert op(jnp.ones(3)).sum() == pytest.approx(value)
        assert op.diagonal().sum() == pytest.approx(value * 2 / 3)


def test_a_solve_sees_new_coefficients_and_boundary_values_without_compiling():
    (conductivity, set_conductivity), (level, set_level) = in_an_array(5000), in_an_array(2)
    space, wall = jf.Space(jf.box(2), 1), lambda x: level()
    op = jf.Helmholtz(space, lambda x: jnp.where(x[0] < 0.5, conductivity(), 1))
    middle = lambda: np.sort(jf.solve(op, dirichlet={"xmin": wall, "xmax": 0}).value)[1]
    assert middle() == pytest.approx(0.5)
    set_conductivity(3), set_level(8)
    with compilations() as names:
        assert middle() == pytest.approx(6)
    assert not names


@pytest.mark.slow
@pytest.mark.unoptimised
@pytest.mark.parametrize("given", ["as params", "by closure", "in a Partial"])
def test_grad_at_a_python_float_works_with_multigrid_and_compiles_once(given):
    """−k Δu = 1 between two walls peaks at 1 / 8k."""
    space, point = jf.Space(jf.box((4, 4)), 2), lambda k, u, grad_u, x, _: (-1.0, k * grad_u)

    def peak(k):
        function, params = {
            "as params": (lambda u, grad_u, x, k: point(k, u, grad_u, x, None), k),
            "by closure": (lambda *arguments: point(k, *arguments), None),
            "in a Partial": (jax.tree_util.Partial(point, k), None),
        }[given]
        op, walls = jf.Operator(space, function), {"xmin": 0, "xmax": 0}
        return jf.solve(op, params, walls, preconditioner="multigrid").value.max()

    assert jax.grad(peak)(1.0) == pytest.approx(-1 / 8, 1e-8)
    with compilations() as names:
        assert jax.grad(peak)(2.0) == pytest.approx(-1 / 32, 1e-8)
    assert not names


@pytest.mark.slow
@pytest.mark.unoptimised
def test_a_flow_sees_changes_in_its_law_conditions_force_and_observer():
    given = types.SimpleNamespace(eta=1.0, lid=np.ones(1), force=np.ones(1), unit=np.ones(1))

    class Law(jf.ViscosityLaw):
        def viscosity(self, rate_squared):
            return given.eta + 0 * rate_squared

    mesh = jf.box((1, 2), periodic=[0])
    lid = jf.Velocity(lambda x: jnp.array([jnp.sum(given.lid), 0]))
    force, middle = lambda x: jnp.array([jnp.sum(given.force), 0]), mesh.locate([[0.5, 0.5]])
    flow = jf.Flow(mesh, {"ymin": jf.NoSlip(), "ymax": lid}, 0, body_force=force)
    observe = lambda solution: jnp.sum(given.unit) * solution.velocity(middle)[0, 0]
    moving = lambda t: {"ymin": jf.Velocity(lambda x: jnp.array([t * jnp.sum(given.lid), 0]))}
    first = flow.solve(Law())
    assert observe(first) == pytest.approx(1 / 2 + 1 / 8)
    assert_close(flow.evolve(Law(), None, 1, 2, observe, moving)[1], [1.125, 1.625], 1e-9)
    given.eta, given.lid[0], given.force[0], given.unit[0] = 2.0, 3, 8, 10
    assert observe(flow.solve(Law())) == pytest.approx(10 * (3 / 2 + 1 / 2))
    assert first.viscosity(middle)[0] == 1  # a solution keeps the law that it was solved with
    assert_close(flow.evolve(Law(), None, 1, 2, observe, moving)[1], [35, 50], 1e-9)
    given.lid[0] = 1
    with compilations() as names:
        observed = flow.evolve(Law(), None, 1, 2, lambda s: observe(s), lambda t: moving(t))[1]
    assert_close(observed, [15, 20], 1e-9)
    assert not names


def test_transport_sees_changes_in_its_velocity_and_observer():
    read, write = in_a_list()
    grid, velocity = jf.transport.Grid((4,), 1.0), lambda x: jnp.array([read()])
    problem = jf.transport.Transport(grid, jf.transport.Species(0), velocity=velocity)
    for value in 0.5, 0.25:
        write(value)
        _, seen = problem.evolve(jnp.eye(4)[0], 1.0, 1, lambda density: read() * density[1])
        assert seen[0] == pytest.approx(value**2)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_equal_meshes_and_equal_equations_share_their_programs():
    def solved(source):
        mesh = jf.read_mesh(DATA / "slab_tri_quad_2.inp").refine(lambda x: x[0] < 0.3)
        point = lambda u, grad_u, x, f: (-f, (1 + jax.nn.softplus(u) + jax.nn.relu(u)) * grad_u)
        walls = everywhere(mesh, lambda x: np.eye(2)[0] @ x)
        return jf.solve(jf.Operator(jf.Space(mesh, 1), point), source, walls).value

    first = solved(1.0)
    with compilations() as names:
        second = solved(2.0)
    assert not names
    assert second.sum() > first.sum()


def test_only_equal_meshes_take_each_others_probes():
    build = lambda upper: jf.box((2, 2), upper=upper).refine()
    probes, space = build(1.0).locate([[0.3, 0.6]]), jf.Space(build(1.0), 1)
    assert space.evaluate(space.interpolate(lambda x: x[1]), probes)[0] == pytest.approx(0.6)
    with pytest.raises(ValueError, match="probes must come from"):
        jf.Space(build(2.0), 1).evaluate(jnp.zeros(space.shape), probes)


def test_programs_differ_by_literals_constants_branches_and_custom_derivatives():
    def with_slope(slope):
        identity = jax.custom_jvp(lambda x: 1 * x)
        identity.defjvp(lambda x, dx: (identity(*x), slope * dx[0]))
        return identity

    def with_pull_back(slope):
        identity = jax.custom_vjp(lambda x: 1 * x)
        identity.defvjp(lambda x: (x, None), lambda _, push: (slope * push,))
        return identity

    makers = [
        with_pull_back,
        lambda a: lambda x: a * x,
        lambda a: lambda x: (np.array([1, a]) * x).sum(),
        lambda a: lambda x: jax.lax.cond(x > 0, lambda: a * x, lambda: x),
        lambda a: lambda x: jax.jit(lambda y: y**a)(x),
        lambda a: lambda x: (x, a),
        with_slope,
    ]
    for make in makers:
        two, again, three = (Snapshot(make(a), 1.0, constant_size=2) for a in (2.0, 2.0, 3.0))
        assert two.program is again.program
        assert two.program is not three.program
    assert jax.grad(three)(jnp.ones(())) == 3


def test_a_value_that_is_traced_outside_is_differentiated():
    space = jf.Space(jf.box(2), 1)

    def total(factor):
        return jf.Operator(space, lambda u, grad_u, x, _: (factor**2 * u, 0))(jnp.ones(3)).sum()

    assert_close([jax.grad(total)(value) for value in (1.0, 3.0)], [2, 6], 1e-12)


def test_a_condition_and_a_mesh_can_be_pickled():
    assert pickle.loads(pickle.dumps(jf.Pressure(fmean))).value([1.0, 2.0]) == 1.5
    mesh = jf.box((2, 1))
    assert pickle.loads(pickle.dumps(mesh))._topology == mesh._topology
