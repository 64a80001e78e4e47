from .._mesh.revolution import negligible_radius
from .._mesh import revolution as R


def crosses_axis(x):
    return x[..., 1].min() < -negligible_radius(x)


def faces_on_axis(mesh, faces):
    return R.faces_on_axis(mesh.nodes, mesh.degree, faces)


def check_section(mesh):
    R.checked_section(mesh.nodes)
