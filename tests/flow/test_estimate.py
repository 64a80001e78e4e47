"""The estimated errors of a flow's results, against their true errors."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxfem as jf

DRAG = 5.57953523384 / 500


@pytest.mark.slow
@pytest.mark.unoptimised
def test_the_drag_of_the_cylinder_on_a_mesh_from_gmsh():
    mesh = jf.read_mesh(Path(__file__).parents[1] / "data" / "dfg_quad9.msh")
    inflow = lambda x: jnp.array([1.2 * x[1] * (0.41 - x[1]) / 0.41**2, 0.0])
    ends = {"inlet": jf.Velocity(inflow), "outlet": jf.Pressure(0.0)}
    flow = jf.Flow(mesh, ends | {"walls": jf.NoSlip(), "cylinder": jf.NoSlip()})
    with pytest.raises(RuntimeError, match="more than max_cells") as caught:
        flow.adapt(
            jf.Newtonian(1e-3), lambda s: s.force("cylinder")[0], 1e-9, max_cells=1, progress=False
        )
    found = caught.value.result
    assert 0.8 < found.error / (DRAG - found.value) < 1.25
    near = np.linalg.norm(mesh.centres() - np.array([[0.2, 0.2]]), axis=1) < 0.15
    assert abs(found.by_cell[near]).sum() > abs(found.by_cell[~near]).sum()  # on 7% of the area


def test_mistakes():
    mesh = jf.box((1, 1))
    flow, law = jf.Flow(mesh, dict.fromkeys(mesh.boundary_names, jf.NoSlip())), jf.Newtonian(1)
    with pytest.raises(ValueError, match="nor both 0"):
        flow.adapt(law, lambda solution: 0.0, 0)
    with pytest.raises(TypeError, match="goal"):
        flow.estimate_error(law, 1.0)
    with pytest.raises(ValueError, match="must be a solution of this flow"):
        flow.eigenpairs(law, 1)
