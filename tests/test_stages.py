import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import compilations

import jaxfem as jf
from jaxfem._stages import in_stages, shared_stage


@shared_stage
def _shared_cube(x):
    return x**3


def test_stages_give_the_whole_result_and_compile_what_they_share_once():
    table = np.arange(3.0)

    def whole(x, pair):
        first = _shared_cube(x + pair[0])
        second = _shared_cube(_shared_cube(jnp.sin(first) * table))
        return {"sum": first + second * pair[1], "given": x, "constant": 2.0}

    arguments, staged = (jnp.ones(3), (jnp.ones(3), jnp.array(0.5))), in_stages(whole)
    with compilations() as names:
        results = [staged(*arguments), staged(*arguments), _shared_cube(arguments[0])]
    assert sorted(names) == ["jit(_shared_cube)", *["jit(whole)"] * 3]
    np.testing.assert_allclose(results[1]["sum"], 8 + 0.5 * (np.sin(8) * table) ** 9, 1e-14)
    assert results[1]["constant"] == 2 and (results[1]["given"] == 1).all()


def test_a_value_its_gradient_and_a_fit_of_two_solves_compile_the_solver_once():
    space = jf.Space(jf.box(4), 2)
    op = jf.Operator(space, lambda u, grad_u, x, p: (-p[1], p[0] * grad_u))
    ends = {"xmin": 0, "xmax": 0}
    peak = lambda k, source=8.0: jf.solve(op, jnp.array([k, source]), ends).value.max()
    with compilations() as names:
        assert peak(2.0) == pytest.approx(0.5)
        assert jax.grad(peak)(2.0) == pytest.approx(-0.25)
        result = jf.fit(lambda k: jnp.array([peak(k), peak(k, 16.0)]), 3.0, np.array([0.2, 0.4]))
    assert result.params == pytest.approx(5)
    assert names.count("jit(_search_root)") == 1
