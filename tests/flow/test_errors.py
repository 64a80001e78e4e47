import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import everywhere, scrambled

import jaxfem as jf

MESH = jf.box((2, 2)).name_boundary("slot", lambda x: (x[0] < 0.01) & (x[1] < 0.5))
WALLS = dict.fromkeys(["xmin", "xmax", "ymin", "ymax"], jf.NoSlip())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"boundaries": WALLS | {"top": jf.NoSlip()}}, "Unknown boundary 'top'.*'xmin', 'xmax'"),
        ({"boundaries": WALLS | {"slot": jf.Pressure(0)}}, "two conditions.*'xmin' and 'slot'"),
        (
            {"boundaries": {"xmin": jf.NoSlip()}},
            "6 boundary faces have no condition.*'xmax', 'ymin'",
        ),
        (
            {"boundaries": WALLS | {"ymax": jf.Velocity([1, 0, 0])}},
            r"'ymax'.*shape \(2,\), not \(3,\)",
        ),
        ({"boundaries": WALLS | {"ymax": jf.NoSlip}}, r"must be Velocity\(v\), NoSlip\(\)"),
        ({"boundaries": WALLS | {"ymax": jf.Velocity(lambda x: x[0])}}, r"shape \(2,\), not \(\)"),
        ({"boundaries": WALLS | {"ymax": jf.Pressure([1, 2])}}, r"pressure on 'ymax'.*shape \(\)"),
        ({"body_force": [0, 0, 1]}, r"body_force must give a value of shape \(2,\)"),
        ({"body_force": -9.81}, "body_force must be a vector"),
        ({"density": -1}, "density must be finite and at least 0"),
        ({"degree": 1}, "from 2 to 15"),
        ({"preconditioner": "ilu"}, "'auto', 'direct'"),
    ],
)
def test_mistakes_in_set_up_raise_at_once(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jf.Flow(MESH, **{"boundaries": WALLS, **arguments})


def test_faces_without_a_name_are_located():
    mesh = scrambled((1, 1))
    mesh = jf.Mesh(mesh.nodes, 1, type(mesh._topology)(mesh._topology.forest, {}))
    with pytest.raises(ValueError, match=r"4 boundary faces.*the first at \[.*name_boundary"):
        jf.Flow(mesh, everywhere(mesh, jf.NoSlip()))


@pytest.fixture(scope="module")
def cavity():
    return jf.Flow(MESH, WALLS | {"ymax": jf.Velocity([1, 0])})


def test_replacements_must_keep_name_and_kind(cavity):
    with pytest.raises(ValueError, match=r"one of 'xmin'.*not 'slot'"):
        cavity.solve(jf.Newtonian(1), {"slot": jf.NoSlip()})
    with pytest.raises(ValueError, match="build a new Flow"):
        cavity.solve(jf.Newtonian(1), {"ymax": jf.Pressure(1)})
    with pytest.raises(TypeError, match="ViscosityLaw"):
        cavity.solve(1.0)


def test_failed_solves_name_their_cause(cavity):
    law, lid = jf.Newtonian(1), lambda *v: {"ymax": jf.Velocity(v)}
    with pytest.raises(RuntimeError, match="what enters does not equal what leaves"):
        cavity.solve(law, lid(0.0, -1.0))
    with pytest.raises(RuntimeError, match="NaN or infinite at the start"):
        cavity.solve(law, lid(np.nan, 0.0))
    with pytest.raises(RuntimeError, match="negative viscosity"):
        cavity.solve(eqx.tree_at(lambda law: law.eta, law, -law.eta), lid(1.0, 0.0))


class Unphysical(jf.ViscosityLaw):
    eta: float

    def viscosity(self, rate_squared):
        return self.eta


@pytest.mark.slow
@pytest.mark.unoptimised
def test_failure_is_nan_for_one_member_or_raises_under_jit(cavity):
    def force(eta):
        solution = cavity.solve(Unphysical(eta), throw=False)
        return solution.force("ymin")[0], solution.converged

    forces, converged = jax.jit(jax.vmap(force))(jnp.array([1.0, -1.0]))
    assert converged.tolist() == np.isfinite(forces).tolist() == [True, False]
    hurried = jax.jit(lambda flow: flow.solve(jf.Carreau(1, 0, 9, 0.3), max_steps=2).force("ymin"))
    with pytest.raises(Exception, match=r"ran out of steps.*`initial`.*each step: \S+, \S+\.\n"):
        hurried(cavity).block_until_ready()


def test_a_number_is_no_velocity_and_a_function_is_no_number():
    with pytest.raises(ValueError, match="must be a vector"):
        jf.Velocity(1.0)
    with pytest.raises(TypeError, match="Expected a number, an array or a function"):
        jf.Velocity((lambda x: x[1], 0))


def test_zero_stands_for_a_vector_under_jit_too():
    assert jax.jit(lambda: jf.Velocity(0).value + jf.Traction(0).value)() == 0
