import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfem as jf

POLAR = lambda x: x[0] * jnp.array([jnp.cos(x[1]), jnp.sin(x[1])])
SHELL = jf.box((2, 4), (1, 0), (2, np.pi)).transform(POLAR, 6).revolved()


def test_measures_and_integrals_are_those_of_the_whole_body():
    mesh = SHELL.name_region("inner", lambda x: x @ x < 1.5**2).refine()
    measures = mesh.volume(), mesh.volume("inner"), mesh.area("xmax"), mesh.area("ymin")
    np.testing.assert_allclose(measures, np.pi * np.array([28 / 3, 19 / 6, 16, 0]), 1e-8, 1e-12)
    space = jf.Space(mesh, 1)
    moment = space.integrate(lambda u, grad_u, x: u * (x @ x), space.interpolate(1), quadrature=6)
    assert mesh.is_revolved and moment == pytest.approx(4 * np.pi * 31 / 5, 1e-8)


@pytest.mark.slow
@pytest.mark.unoptimised
def test_heat_crosses_a_spherical_shell():
    solution = jf.solve(jf.Helmholtz(jf.Space(SHELL, 6), 3.0), None, {"xmin": 1.0, "xmax": 0.0})
    assert solution.reaction("xmin") == pytest.approx(4 * np.pi * 3 / (1 - 1 / 2), 1e-7)


def test_a_section_lies_in_the_upper_half_of_a_plane():
    with pytest.raises(ValueError, match="needs a 2D mesh"):
        jf.box((1, 1, 1)).revolved()
    with pytest.raises(ValueError, match="radii cannot be negative"):
        SHELL.transform(lambda x: x - 0.1)
    cylinder = jf.box((1, 1)).revolved()
    volume = jax.jit(lambda shift: cylinder.transform(lambda x: x + shift).volume())
    assert volume(1.0) == pytest.approx(3 * np.pi) and np.isnan(volume(-0.01))
    with pytest.raises(ValueError, match="on the revolved mesh, or none"):
        jf.Operator((jf.Space(cylinder, 1), jf.Space(jf.box((1, 1)), 1)), lambda *_: (0, 0))
