"""Cook's membrane in plane strain, of nearly incompressible rubber with a stiffer insert.

The Gmsh file names both regions. A pressure field keeps the rubber from locking. The membrane is
first clamped and sheared, and then floats freely under loads that balance.
"""

from pathlib import Path

import jax
import jax.numpy as jnp

import jaxfem as jf

jax.config.update("jax_enable_x64", True)

RUBBER, PLASTIC = (250.0, 0.4999), (2500.0, 0.3)  # Young's modulus and Poisson's ratio
SHEAR = {"tip": lambda normal: jnp.array([0, 100 / 16])}
TENSION = jnp.array([[2.0, 0], [0, 0]])


def stress(u, grad, material):
    young, poisson = material
    return young / (2 + 2 * poisson) * (grad["u"] + grad["u"].T) - u["p"] * jnp.eye(2)


def elasticity(u, grad, x, material):
    young, poisson = material
    compliance = (1 + poisson) * (1 - 2 * poisson) / (young * poisson)  # 1/λ
    return {"p": -jnp.trace(grad["u"]) - compliance * u["p"]}, {"u": stress(u, grad, material)}


def loaded(mesh, tractions):
    spaces = {"u": jf.Space(mesh, 3, components=2), "p": jf.Space(mesh, 2, discontinuous=True)}
    term = lambda traction: lambda u, x, normal, _: {"u": -traction(normal)}
    return jf.Operator(spaces, elasticity, boundary={n: term(t) for n, t in tractions.items()})


def main():
    mesh = jf.read_mesh(Path(__file__).with_name("cook.msh"))
    sheared, tip, results = loaded(mesh, SHEAR), mesh.locate([[48, 60], [48, 52]]), {}
    for name, insert in {"rubber": RUBBER, "plastic": PLASTIC}.items():
        materials = jf.PerRegion({"matrix": RUBBER, "insert": insert})
        solution = jf.solve(sheared, materials, {"clamp": {"u": 0.0}})
        rise = sheared.space["u"].evaluate(solution.value["u"], tip)[:, 1]
        results[name] = rise, solution.reaction("clamp")["u"]
        print(f"Insert of {name}: the tip rises by {rise[0]:.3f}, under {results[name][1][1]:.1f}")

    # Nothing holds this body, so the solver removes its shifts and its turn.
    pulled = loaded(mesh, dict.fromkeys(mesh.boundary_names, lambda normal: TENSION @ normal))
    free = jf.solve(pulled, materials)
    print(f"Pulled freely, it moves by up to {abs(free.value['u']).max():.4f}")
    jf.write_vtu("membrane.vtu", free.fields | {"regions": mesh})
    return results, free


if __name__ == "__main__":
    main()
