"""The public names, members and signatures are those in api.txt. Run this file to print them."""

import dataclasses
import inspect
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxfem as jf
from jaxfem.transport import FixedDensity, Grid, Species, Transport

PRIVATE_CONSTRUCTORS = (
    *(jf.Mesh, jf.Probes, jf.BlockCSR, jf.Measurements, jf.TorqueRuns, jf.CapillaryRuns),
    *(jf.Solution, jf.FlowSolution, jf.FitResult),
)
OPERATORS = "__call__", "__len__", "__matmul__"


def signature(function):
    """Names, kinds and defaults, without the annotations."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def members(name, cls):
    present = {field.name for field in dataclasses.fields(cls)} | set(dir(cls))
    for member in sorted(each for each in present if each[0] != "_" or each in OPERATORS):
        value = getattr(cls, member, None)
        if isinstance(inspect.getattr_static(cls, member, None), classmethod):
            yield f"{name}.{member}{signature(value)}  # of the class"
        else:
            yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def lines(module):
    public = {name: value for name, value in vars(module).items() if name[0] != "_"}
    for short, value in sorted(public.items()):
        name = f"{module.__name__}.{short}"
        if inspect.ismodule(value):
            yield name
            yield from lines(value) if value.__name__ == name else ()
        elif inspect.isclass(value):
            constructor = "" if value in PRIVATE_CONSTRUCTORS else signature(value.__init__)
            is_law = issubclass(value, jf.ViscosityLaw) and value is not jf.ViscosityLaw
            yield name + constructor + "  # a ViscosityLaw" * is_law
            yield from members(name, value)
        else:
            yield name + (signature(value) if callable(value) else f" = {value!r}")


def test_the_public_interface_is_the_pinned_one():
    pinned = Path(__file__).with_name("api.txt").read_text(encoding="utf-8").splitlines()
    present = list(lines(jf))
    assert [line for line in pinned if line not in present] == [], "withdrawn or changed"
    assert [line for line in present if line not in pinned] == [], "not yet in api.txt"


class Scaled(eqx.Module):
    factor: jax.Array
    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, x):
        return jnp.full(self.shape, self.factor * x[0])


def body_force(f):
    mesh = jf.box((1, 1))
    return jf.Flow(mesh, dict.fromkeys(mesh.boundary_names, jf.NoSlip()), body_force=f).body_force


@pytest.mark.parametrize(
    ("attribute", "shape"),
    [
        (lambda f: jf.Velocity(f).value, (2,)),
        (lambda f: jf.Pressure(f).value, ()),
        (lambda f: jf.Traction(f).value, (2,)),
        (body_force, (2,)),
        (lambda f: jf.Helmholtz(jf.Space(jf.box((1, 1)), 1), f).h1, ()),
        (lambda f: Transport(Grid((2, 2), 1), Species(1), walls=f).walls, ()),
        (lambda f: FixedDensity(True, f).value, ()),
    ],
)
def test_an_attribute_holds_an_array_or_a_callable_with_the_same_values(attribute, shape):
    x, expected = jnp.array([0.5, 0.25]), np.full(shape, 1.5)
    module, array = attribute(Scaled(jnp.array(3.0), shape)), attribute(expected.tolist())
    assert isinstance(array, jax.Array)
    assert jax.tree.leaves(module) == [3.0]
    for value in array, module(x), attribute(lambda x: jnp.full(shape, 3 * x[0]))(x):
        np.testing.assert_array_equal(value, expected, strict=True)


if __name__ == "__main__":
    print(*lines(jf), sep="\n")
