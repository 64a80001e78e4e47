"""Find the pressure drop of an abrupt 4:1 contraction to 0.1%, by refining where it matters.

The stress is infinite at the die's edge, so uniform refinement gains only a factor of 2 a level.
"""

import jax
import numpy as np

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

RADIUS, FLOW_RATE, LAW = 1e-3, 1e-8, jf.Newtonian(1e3)  # in SI units


def contraction():
    """Return square cells of the die's radius: a barrel of 4 by 8, and a die of 1 by 3."""
    x, y = np.meshgrid(np.arange(-8, 4), np.arange(5), indexing="ij")
    index = np.arange(x.size).reshape(x.shape)
    corners = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1)
    is_fluid = (x[:-1, :-1] < 0) | (y[:-1, :-1] < 1)
    mesh = jf.mesh_from_arrays(RADIUS * np.c_[x.ravel(), y.ravel()], corners[is_fluid])
    mesh = mesh.name_boundary("inlet", lambda x: x[0] < -7.9 * RADIUS)
    mesh = mesh.name_boundary("outlet", lambda x: x[0] > 2.9 * RADIUS)
    mesh = mesh.name_boundary("axis", lambda x: x[1] < 0.1 * RADIUS)
    is_wall = lambda x: (abs(x[0] + 2.5 * RADIUS) < 5.4 * RADIUS) & (x[1] > 0.1 * RADIUS)
    return mesh.name_boundary("wall", is_wall).revolved()


def flow_on(mesh):
    ends = {"inlet": jf.FlowRate(FLOW_RATE), "outlet": jf.Pressure(0.0)}
    return jf.Flow(mesh, {**ends, "wall": jf.NoSlip(), "axis": jf.Slip()}, density=0)


def pressure_drop(solution):
    return solution.pressure(solution.mesh.locate([[-8 * RADIUS, 0]]))[0]


def main():
    found = flow_on(contraction()).adapt(LAW, pressure_drop, rtol=1e-3)
    mesh = found.solution.mesh
    print(f"The pressure drop is {found.value:.0f} Pa, with an error of about {found.error:.0f}.")
    print(f"It took {mesh.num_cells} cells, and {flow_on(mesh).num_unknowns} unknowns.")
    return found


if __name__ == "__main__":
    main()
