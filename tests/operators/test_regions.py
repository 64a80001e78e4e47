import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxfem as jf

BOX = jf.box((4, 2), upper=(2, 1)).name_region("left", lambda x: x[0] < 0.5)
MESH = BOX.name_region("right", lambda x: x[0] > 0.5).refine(lambda x: x[1] < 0.5)
SPACE = jf.Space(MESH, 2)
SOURCE = jf.Operator(SPACE, lambda u, grad_u, x, f: (f, 0), boundary={"xmin": lambda *a: a[3]})


def total(coefficient):
    """Over the cells, and over xmin."""
    return SOURCE(None, coefficient).sum()


def test_regions_survive_refinement_and_transforms():
    assert MESH.region_names == ("left", "right")
    stretched = lambda factor: MESH.refine().transform(lambda x: factor * x).volume("right")
    assert jax.jit(jax.value_and_grad(stretched))(2.0) == pytest.approx((6, 6))


@given(st.floats(-9, 9), st.floats(-9, 9))
def test_each_cell_and_its_faces_see_the_value_of_their_region(left, right):
    expected = pytest.approx(1.5 * left + 1.5 * right, abs=1e-12)
    assert total(jf.PerRegion({"right": right, "left": left})) == expected
    assert total(jf.PerRegion({"left": left}, default=right)) == expected


def test_values_can_be_differentiated_and_batched():
    slopes = jax.jit(jax.vmap(jax.grad(lambda c: total(c) ** 2)))(
        jf.PerRegion({"left": [1.0, 2.0], "right": [0.0, 2.0]})
    )
    np.testing.assert_allclose(slopes.values["right"], [4.5, 18])


def test_a_function_is_called_only_in_its_own_region():
    beyond = lambda x: jnp.sqrt(x[0] - 0.5) ** 2
    assert total(jf.PerRegion({"left": 2, "right": beyond})) == pytest.approx(3 + 1.5**2 / 2)


def test_laws_and_built_in_forms_take_regions(devices):
    laws = jf.PerRegion({"left": jf.Carreau(3, 0, 1, 0), "right": jf.Carreau(1, 0, 0, 1)})
    space = jf.Space(MESH, 1, devices=devices(3))
    op = jf.Operator(space, lambda u, grad_u, x, law: (law.viscosity(8.0), 0))
    assert op(None, laws).sum() == pytest.approx(0.5 * 1 + 1.5)
    mass = jf.Helmholtz(space, 0, jf.PerRegion({"left": lambda x: x[1]}, default=2))
    assert mass(space.interpolate(1)).sum() == pytest.approx(0.25 + 3)
    assert space.mesh.volume("left") == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: total(jf.PerRegion({"top": 1})), "Unknown region 'top'.*'left', 'right'"),
        (lambda: MESH.volume("xmin"), "Unknown region 'xmin'.*'left', 'right'"),
        (lambda: total(jf.PerRegion({"left": 1})), "no value for 15 cells. Add one for 'right'"),
        (lambda: total(jf.PerRegion({"left": 1, "right": [1, 2]})), r"\(\) for left, \(2,\)"),
        (lambda: MESH.name_region("left", lambda x: True), "already has a region 'left'"),
        (lambda: MESH.name_region("far", lambda x: x[0] > 9), "No cell has a centre"),
        (lambda: jf.PerRegion([1, 2]), "dictionary of values by region"),
    ],
)
def test_mistakes_name_the_choices(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_regions_that_overlap_cannot_both_have_a_value():
    space = jf.Space(BOX.name_region("all", lambda x: True), 1)
    with pytest.raises(ValueError, match=r"both 'all' and 'left'.*`default`"):
        jf.Helmholtz(space, jf.PerRegion({"all": 1, "left": 2}))(None)
