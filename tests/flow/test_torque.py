"""Flow between turning cylinders, against Couette's closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

import jaxfem as jf

pytestmark = pytest.mark.unoptimised

CENTRE = np.array([0.5, -2.0])
SPIN = jf.Velocity(lambda x: jnp.array([CENTRE[1] - x[1], x[0] - CENTRE[0]]))


def ring(angle, cells=(3, 12), radii=(1, 2)):
    polar = lambda x: CENTRE + x[0] * jnp.array([jnp.cos(x[1]), jnp.sin(x[1])])
    return jf.box(cells, (radii[0], 0), (radii[1], angle), periodic=[1]).transform(polar, 4)


@pytest.mark.slow
def test_the_torque_on_each_cylinder_and_its_derivative():
    flow = jf.Flow(ring(2 * np.pi), {"xmin": SPIN, "xmax": jf.NoSlip()}, degree=4)

    def torques(eta):
        solution = flow.solve(jf.Newtonian(eta))
        return jnp.stack([solution.torque(name, CENTRE) for name in ("xmin", "xmax")])

    per_viscosity = 4 * np.pi * 4 / 3 * np.array([-1, 1])
    values, slopes = jax.jit(lambda eta: jax.jvp(torques, (eta,), (1.0,)))(0.7)
    assert_close(values, 0.7 * per_viscosity, 1e-6)
    assert_close(slopes, per_viscosity, 1e-6)


@pytest.mark.slow
def test_the_moment_of_a_hydrostatic_load_on_one_wall_of_a_box():
    mesh = jf.box((1, 1, 1))
    flow = jf.Flow(mesh, dict.fromkeys(mesh.boundary_names, jf.NoSlip()), 0, body_force=[0, 0, -1])
    solution = flow.solve(jf.Newtonian(1.0))  # p = 1/2 − z
    assert_close(solution.torque("xmax"), [0, -1 / 12, 0], 1e-9)
    assert_close(solution.torque("zmin", about=[0.5, 0, 7]), [-1 / 4, 0, 0], 1e-9)
    with pytest.raises(ValueError, match=r"about must have shape \(3,\)"):
        solution.torque("xmax", [0, 0])


@pytest.mark.parametrize(("angle", "radii"), [(np.pi, (1, 2)), (0.01, (1, 1.001))])
def test_a_periodic_sector_is_refused(angle, radii):
    with pytest.raises(ValueError, match="Mesh the whole ring"):
        jf.Flow(ring(angle, radii=radii), {"xmin": SPIN, "xmax": jf.NoSlip()})
