"""Solve any operator's equations."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
from jaxtyping import Array, ArrayLike, PyTree

from .._operators import AbstractOperator, Conditions, Field, FieldKeys, Fields, WeakForm, reaction
from .._summary import Summarised
from .implicit import find_root
from .krylov import Method
from .problem import Settings
from .statement import (
    PreconditionerName,
    Statement,
    checked_operator,
    initial_fields,
    posed,
    precision,
)


class Solution(Summarised):
    """What `solve` found.

    Attributes:
        value: The field u, or a dictionary or tuple of fields, as the operator has its spaces.
        converged: Whether the solve met its tolerance. If not, `value` is NaN.
        steps: The number of Picard's and Newton's steps.
        iterations: The number of Krylov iterations, summed over the steps.
    """

    value: Any
    converged: Array
    steps: Array
    iterations: Array
    _form: WeakForm
    _conditions: Conditions
    _rhs: Fields | None
    _keys: FieldKeys = eqx.field(static=True)

    @property
    def fields(self) -> dict[str, Field]:
        """Each field with its space, by name; a single one is called "value"."""
        arrays = self._keys.split(self.value, "value")
        return self._keys.by_name(list(map(Field, self._form.spaces, arrays)))

    def _as_start(self) -> Any:
        return self._keys.join(list(self.fields.values()))

    def reaction(self, name: str) -> Any:
        """What holds the Dirichlet boundary `name`, summed: a force on the body, or an inflow.

        It is shaped like one node's value, for each field, and is zero for what is free there. On
        a revolved mesh a radial component is summed around the ring, though its net force is zero.
        """
        if not self._form.terms:
            raise ValueError(
                "A reaction needs the equations, and a file holds no code. Solve again, with the "
                "loaded solution as `initial`."
            )
        topology = self._form.spaces[0].mesh._topology
        held = topology.ordered({each.name for own in self._conditions for each in own})
        if name not in held:
            topology.faces(name)
            raise ValueError(
                f"The boundary {name!r} has no Dirichlet condition, and so no reaction. Those that "
                f"have one are: {', '.join(map(repr, held)) or 'none'}."
            )
        fields = self._keys.split(self.value, "value")
        return self._keys.join(reaction(self._form, fields, self._rhs, self._conditions, name))


def solve(
    op: AbstractOperator,
    params: PyTree = None,
    dirichlet: Mapping[str, Any] | None = None,
    rtol: ArrayLike | None = None,
    throw: bool = True,
    *,
    rhs: Any = None,
    initial: Any = None,
    preconditioner: PreconditionerName = "auto",
    method: Method = "fgmres",
    max_steps: int = 200,
) -> Solution:
    """Find u with `op(u, params) = rhs`, by default 0, whether the operator is linear or not.

    `dirichlet` maps a boundary's name to a number, a function of position, `Normal` or
    `Tangential`; with named fields, to a dictionary of those. A tuple has one for each component,
    or for each space, with None where there is no condition. A component that is determined only up
    to a constant gets mean zero, and a free body no mean shift or turn.

    `rtol` bounds the true residual, relative to that of the field which is zero but for its
    Dirichlet values. A solve that fails raises, or with `throw=False` gives NaN. `method="cg"`
    takes less memory, and needs a symmetric, positive definite Jacobian.

    `initial` is a start in place of zero, such as a solution on any mesh. `preconditioner` is
    "auto", "direct", "multigrid" or "multigrid_float32". `max_steps` limits the nonlinear steps at
    all loads.
    """
    op = checked_operator(op)
    rhs = None if rhs is None else op._pack(rhs, "rhs")
    initial = initial._as_start() if isinstance(initial, Solution) else initial
    initial = None if initial is None else initial_fields(op, initial)
    statement = Statement.of(op, params, dirichlet, rhs, precision(op, initial or rhs))
    chosen = statement.preconditioner(preconditioner, op)
    settings = Settings.of(chosen, rtol, max_steps, throw, method)
    root, _ = find_root(posed(statement, initial), initial, settings)
    fields, converged, steps, iterations, _ = root
    known = statement.form, statement.conditions, rhs, op._keys
    return Solution(op._unpack(fields), converged, steps, iterations, *known)
