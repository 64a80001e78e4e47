import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close, central_differences, everywhere, flat, l2_error, largest_constant

import jaxfem as jf

pytestmark = pytest.mark.unoptimised

LAW = jf.Carreau(1.0, 0.05, 2.0, 0.5)


def channel(mesh, inlet=None, **options):
    conditions = everywhere(mesh, jf.NoSlip())
    conditions |= {"xmin": inlet or jf.Pressure(10.0), "xmax": jf.Pressure(0.0)}
    return jf.Flow(mesh, conditions, **options)


def parabola(x):
    return jnp.array([6 * x[1] * (1 - x[1]), 0])


def test_poiseuille_flow_and_its_forces_are_exact(backend):
    mesh = jf.box((3, 2), upper=(2, 1)).refine(lambda x: x[0] < 0.5 and x[1] < 0.5)
    solution = channel(mesh, jf.Velocity(parabola), backend=backend).solve(jf.Newtonian(0.5))
    probes = mesh.locate([[0.3, 0.2], [1.0, 0.5]])
    assert_close(solution.velocity(probes), [0.96, 0, 1.5, 0], 1e-10)
    assert_close(solution.pressure(probes), [10.2, 6], 1e-10)
    forces = [solution.force(name) for name in ("ymin", "ymax", "xmin", "xmax")]
    assert_close(forces, [[6, -12], [6, 12], [-12, 0], [0, 0]], 1e-10)
    assert_close([solution.flow_rate(name) for name in ("xmin", "xmax", "ymin")], [-1, 1, 0], 1e-10)


@pytest.mark.slow
def test_pressure_drives_carreau_flow_along_a_tilted_channel():
    turn = np.array([[0.8, -0.6], [0.6, 0.8]])
    grade = lambda x: turn @ x.at[1].add(0.1 * jnp.sin(2 * np.pi * x[1]))
    mesh = jf.box((1, 16)).transform(grade)
    solution = channel(mesh, degree=4).solve(LAW)
    assert solution.flow_rate("xmax") == pytest.approx(3.937138004, 1e-7)
    assert_close(
        solution.velocity(mesh.locate([turn @ [0.5, 0.5]])), 5.419962477 * turn[:, 0], 1e-6
    )


@pytest.mark.slow
def test_a_body_force_drives_a_periodic_channel():
    mesh = jf.box((2, 8), periodic=[0])
    flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()), degree=4, body_force=[10, 0])
    solution = flow.solve(jf.CarreauYasuda(1.0, 0.05, 2.0, 0.5, 2.0))
    assert_close(solution.velocity(mesh.locate([[0.3, 0.5]])), [5.419962477, 0], 1e-4)
    assert_close(solution.force("ymin"), [5, 0], 1e-9)


@pytest.mark.slow
def test_a_square_duct_has_its_flow_rate():
    solution = channel(jf.box((1, 6, 6)), degree=3).solve(LAW)
    assert solution.flow_rate("xmax") == pytest.approx(1.166553009, 1e-3)
    assert sum(solution.force(n)[0] for n in ("ymin", "ymax", "zmin", "zmax")) == pytest.approx(
        10, 2e-3
    )


def swirl(x):
    """Free of divergence, and nowhere free of shear."""
    s, c = jnp.sin(x[0] + 0.3) * jnp.cos(x[1]), jnp.cos(x[0] + 0.3) * jnp.sin(x[1])
    return jnp.array([s + x[-1] ** 2, -c + x[0], jnp.sin(x[0] + x[1])][: len(x)])


def manufactured_force(x):
    def stress(x):
        strain = jax.jacfwd(swirl)(x) + jax.jacfwd(swirl)(x).T
        rate_squared = jnp.sum(strain**2) / 2
        viscosity = 0.05 + 0.95 * (1 + 4 * rate_squared) ** -0.25
        return viscosity * strain - jnp.cos(np.pi * x[0]) * jnp.eye(len(x))

    return 2 * jax.jacfwd(swirl)(x) @ swirl(x) - jnp.trace(jax.jacfwd(stress)(x), axis1=1, axis2=2)


@pytest.mark.parametrize(("dim", "degree", "cells"), [(2, 3, 6), (3, 2, 3)])
@pytest.mark.slow
def test_manufactured_carreau_flow_converges_at_degree_plus_one(dim, degree, cells):
    def errors(count):
        wiggle = lambda x: x + 0.05 * jnp.prod(jnp.sin(np.pi * x))
        mesh = jf.box([count] * dim).transform(wiggle, 2)
        flow = jf.Flow(mesh, everywhere(mesh, jf.Velocity(swirl)), 2, degree, manufactured_force)
        solution = flow.solve(LAW)
        v, p = solution.velocity_field, solution.pressure_field
        assert abs(p.space.integrate(lambda p, dp, x: p, p.array)) < 1e-12
        pressure = lambda x: jnp.cos(np.pi * x[0])
        return np.array([l2_error(v.space, v.array, swirl), l2_error(p.space, p.array, pressure)])

    orders = np.log2(errors(cells) / errors(2 * cells))
    assert (orders > np.array([degree + 1, degree]) - 0.2).all(), orders


@pytest.fixture(scope="module")
def bump():
    mesh = jf.box((4, 2), upper=(2, 1))
    mesh = mesh.transform(
        lambda x: x.at[1].add(0.2 * jnp.sin(np.pi * x[0] / 2) ** 2 * (1 - x[1])), 2
    )
    return channel(mesh, jf.Velocity(parabola), density=5)


@jax.jit
def drag(a, flow):
    inflow = {"xmin": jf.Velocity(lambda x: a[4] * parabola(x))}
    return flow.solve(jf.Carreau(*a[:4]), inflow).force("ymin")[0]


POINTS = jnp.array(
    [[1.0, 0.05, 2.0, 0.5, 1.0], [0.5, 0.1, 1.0, 0.8, 0.6], [1.0, 0.05, 2.0, 0.5, 0.0]]
)


@pytest.mark.slow
def test_vmap_of_grad_matches_finite_differences_and_rest_is_smooth(bump):
    gradients = jax.jit(jax.vmap(jax.grad(drag), (0, None)))(POINTS, bump)
    for gradient, a in zip(gradients, POINTS, strict=True):
        assert_close(gradient, central_differences(lambda a: drag(a, bump), a), 1e-6)
    assert gradients[2, 4] > 0


@pytest.mark.slow
def test_jvp_matches_finite_differences(bump):
    tangent = jax.jit(lambda a: jax.jvp(lambda a: drag(a, bump), (a,), (a,))[1])(POINTS[0])
    assert_close(tangent, central_differences(lambda t: drag(t * POINTS[0], bump), 1.0), 1e-6)


@pytest.mark.slow
def test_hessian_matches_finite_differences_and_is_finite_at_rest(bump):
    hessian, gradient = jax.jit(jax.hessian(drag)), jax.jit(jax.grad(drag))
    for a in POINTS[0], POINTS[2]:
        assert_close(hessian(a, bump), central_differences(lambda a: gradient(a, bump), a), 1e-6)


@pytest.mark.slow
def test_derivatives_by_shape_density_and_body_force(backend):
    mesh = jf.box((2, 2))

    @jax.jit
    def f(a):
        bent = mesh.transform(lambda x: x + a[0] * x[::-1] * x[0], 2)
        force = lambda x: a[2] * x[::-1] ** 2
        flow = channel(bent, jf.Pressure(a[3]), density=a[1], body_force=force, backend=backend)
        return flow.solve(LAW).flow_rate("xmax")

    a = jnp.array([0.1, 2.0, 0.5, 3.0])
    assert_close(jax.grad(f)(a), central_differences(f, a, 1e-4), 1e-6)


def test_new_values_do_not_recompile(bump, caplog):
    def run(value):
        law, outlet = jf.Carreau(value, 0, 2 * value, 0.5), {"xmax": jf.Pressure(value)}
        return bump.solve(law, outlet).force("ymin")

    first = run(1)
    with jax.log_compiles():
        second = run(1.5)
    assert not np.allclose(first, second)
    assert "ompil" not in caplog.text


@pytest.mark.slow
def test_a_nearby_solution_saves_steps(bump):
    law, first = jf.Carreau(1.02, 0.05, 2.0, 0.5), bump.solve(LAW)
    cold, warm = bump.solve(law), bump.solve(law, initial=first)
    assert warm.steps < cold.steps - 1
    assert_close(warm._fields, cold._fields, 1e-8)


@pytest.mark.parametrize("n", [0.2, 1.5])
def test_strong_thinning_and_thickening_converge_from_rest(bump, n):
    solution = bump.solve(jf.Carreau(1.0, 1e-2, 20.0, n))
    assert solution.flow_rate("xmax") == pytest.approx(1, 1e-9)
    assert solution.steps <= 25


def cavity(size, lid, density):
    mesh = jf.box((4, 4), upper=size)
    return jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | {"ymax": jf.Velocity([lid, 0])}, density)


@pytest.mark.slow
def test_units_do_not_matter_and_no_slip_wins_at_corners():
    points = np.array([[0.3, 0.6], [0.0, 1.0], [0.5, 1.0]])
    results = []
    for size, lid, density, eta in (1.0, 1.0, 10.0, 1.0), (1e-6, 1e-4, 1e17, 1e6):
        flow = cavity(size, lid, density)
        solution, probes = flow.solve(jf.Newtonian(eta)), flow.mesh.locate(size * points)
        results.append(
            (solution.velocity(probes) / lid, solution.pressure(probes) * size / eta / lid)
        )
    assert_close(*results, 1e-8)
    assert_close(results[0][0][1:], [0, 0, 1, 0], 1e-13)


@pytest.mark.slow
def test_float32_agrees_with_float64():
    def results():
        flow = channel(jf.box((2, 6)), density=2.0)
        return jax.value_and_grad(lambda law: flow.solve(law).flow_rate("xmax"))(
            jf.Carreau(1, 0.05, 2, 0.5)
        )

    expected = flat(results())
    with jax.enable_x64(False):
        single = results()
    assert single[0].dtype == np.float32
    assert_close(single, expected, 2e-4)


@pytest.mark.slow
def test_an_atmosphere_at_both_ends_changes_only_the_pressure():
    with jax.enable_x64(False):
        flow = channel(jf.box((2, 4)))
        ends = lambda p: {"xmin": jf.Pressure(p + 1), "xmax": jf.Pressure(p)}
        gauge, absolute = (flow.solve(jf.Carreau(1, 0, 20, 0.5), ends(p)) for p in (0, 101325))
        probes = flow.mesh.locate([[0.5, 0.5]])
        assert_close(absolute.velocity(probes), gauge.velocity(probes), 1e-6)
        assert_close(absolute.pressure(probes), 101325.5, 1e-6)


@pytest.mark.slow
def test_solutions_pass_out_of_jit_and_back_in():
    mesh = jf.box((1, 2), periodic=[0])

    def flow(force):
        return jf.Flow(mesh, everywhere(mesh, jf.NoSlip()), body_force=lambda x: [force, 0 * x[0]])

    solution = jax.jit(lambda force: flow(force).solve(jf.Newtonian(1)))(4.0)
    assert_close(solution.force("ymin"), [2, 0], 1e-10)
    single = eqx.tree_at(
        lambda s: s._fields, solution, replace_fn=lambda f: tuple(map(jnp.float32, f))
    )
    again = jax.jit(flow(8.0).solve)(jf.Newtonian(1), initial=single)
    assert_close(again.force("ymin"), [4, 0], 1e-10)


@pytest.mark.slow
def test_the_cavity_at_reynolds_1000_converges_from_rest():
    """The extrema of Botella and Peyret (1998)."""
    mesh = jf.box((20, 20)).transform(lambda x: (1 - jnp.cos(np.pi * x)) / 2)
    flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | {"ymax": jf.Velocity([1, 0])}, degree=4)
    probes = mesh.locate([[0.5, 0.1717], [0.1578, 0.5], [0.9092, 0.5]])
    v = flow.solve(jf.Newtonian(1e-3)).velocity(probes)
    np.testing.assert_allclose([v[0, 0], *v[1:, 1]], [-0.3885698, 0.3769447, -0.5270771], 1e-4)


@jax.grad
def wall_force_gradient(law, flow):
    return flow.solve(law, throw=False).force("ymin")[0]


@pytest.mark.slow
@pytest.mark.parametrize("preconditioner", ["direct", "jacobi", "vanka"])
def test_a_flow_that_is_an_argument_leaves_no_mesh_in_the_program(preconditioner):
    """The boundary's tables are constants, so the mesh has more cells than those have entries."""
    flow = channel(jf.box((96, 96)), preconditioner=preconditioner)
    text = jax.jit(wall_force_gradient).lower(LAW, flow).as_text()
    assert 0 < largest_constant(text) < flow.mesh.num_cells


@pytest.mark.slow
@pytest.mark.parametrize("preconditioner", ["jacobi", "vanka"])
def test_no_product_in_float32_may_drop_to_tf32_on_a_gpu(preconditioner):
    with jax.enable_x64(False):
        mesh, inlet = jf.box((24, 24)), jf.FlowRate(1.0)
        flow = channel(mesh, inlet, preconditioner=preconditioner, backend="xla")
        traced = jax.jit(wall_force_gradient).trace(jf.Carreau(1.0, 0.05, 2.0, 0.5), flow)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 20
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
