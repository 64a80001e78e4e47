"""Multigrid on velocity and pressure together."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from .._operators.weak_form import Fields, WeakForm
from .._solvers.constraints import Constraints
from .._solvers.cycle import Level, v_cycle
from .._solvers.system import Preconditioner, act
from .._space.space import Space
from .equal_order import EqualOrder
from .oseen import Oseen
from .relaxation import Relaxation


def _in_cells(form: WeakForm) -> WeakForm:
    """A flow's boundary terms are loads, with no share in the Jacobian."""
    return WeakForm(form.spaces, form.terms[:1], form.backend)


class FlowMultigrid(Preconditioner):
    """The flow's own spaces are the matrix-free top level, above those of `EqualOrder`."""

    relaxation: Relaxation
    coarse: EqualOrder

    def __init__(self, spaces: tuple[Space, ...], relaxation: Relaxation):
        self.relaxation, self.coarse = relaxation, EqualOrder(spaces)

    @property
    def restart(self) -> int:
        return self.relaxation.restart

    def prepare(self, form: WeakForm, fields: Fields, constraints: Constraints) -> Any:
        oseen, jacobian = Oseen.at(form, fields), _in_cells(form).linearized(fields)
        top = self.relaxation.prepare(jacobian, oseen, constraints)
        operator = self.relaxation.operator(top, jacobian)
        return top, self.coarse.prepare(operator, oseen, constraints)

    def apply(self, prepared: Any, jacobian: WeakForm, constraints: Constraints, b: Array) -> Array:
        top, levels = prepared
        operator = self.relaxation.operator(top, _in_cells(jacobian))
        level = Level(
            lambda x: act(operator, x),
            lambda r: self.relaxation.relax(top, constraints, r),
            self.relaxation.smoother,
            lambda x: constraints.release(self.coarse.prolong(x)),
            self.coarse.space.shape,
        )
        coarse = lambda r: self.coarse.solve(levels, self.relaxation.below, r)
        return v_cycle([level], coarse, jnp.asarray(b))
