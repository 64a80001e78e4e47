"""A sum of integrals against test functions, with every parameter in place."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from .._basis import working_dtype
from .._kernels import Backend, Nodal, Per, Slot, over_cells, without_pallas
from .._mesh import Geometry, outward_normal
from .._space import Space
from .._tracing import KERNEL_CONSTANT_SIZE, Function, Snapshot, real
from .coefficients import Field, FieldValue, is_varying
from .sampling import (
    Sampler,
    coefficient_at,
    coefficient_example,
    coefficient_slots,
    field_example,
    geometry_at,
    geometry_slots,
    with_sides,
)

T = TypeVar("T")
Fields = tuple[Array, ...]  # one for each space
Values = tuple[FieldValue, ...]
# Whether fields are gathered ones: by cell, or with a row for each face's side 0 and then side 1.
Locality = bool | Literal["by face"]

# From each field's value and gradient, x and the normal, to what multiplies each test function's
# value and gradient. A pytree, whose varying coefficients are replaced by their values.
Integrand = Callable[[Values, Array, Array], Any]


def flatten(spaces: Sequence[Space], fields: Sequence[Array]) -> Array:
    """Join the fields into one vector."""
    return spaces[0]._devices.joined([field.ravel() for field in fields])


def unflatten(spaces: Sequence[Space], x: Array) -> Fields:
    parts = spaces[0]._devices.parted(x, [space.size for space in spaces])
    return tuple(part.reshape(space.shape) for part, space in zip(parts, spaces, strict=True))


def embedded(spaces: Sequence[Space], which: int, field: Array) -> Array:
    """Return the flat vector that is zero but for the field of one space."""
    zeros = [jnp.zeros(space.shape, field.dtype) for space in spaces]
    return flatten(spaces, [*zeros[:which], field, *zeros[which + 1 :]])


class Term(eqx.Module):
    """An integral over the cells, or over some faces."""

    geometry: Geometry
    integrand: Function = eqx.field(converter=Function)

    @property
    def is_interior(self) -> bool:
        """Whether it lies between cells, so that its values have a first axis for the two sides."""
        return len(self.geometry.sides) > 1


class _Linearised(eqx.Module):
    integrand: Integrand
    state: Any

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        return jax.jvp(lambda at: self.integrand(at, x, normal), (self.state,), (fields,))[1]


class WeakForm(eqx.Module):
    """The residual of some equations on some spaces. Solvers and preconditioners work on this."""

    spaces: tuple[Space, ...]
    terms: tuple[Term, ...]  # the first is over the cells
    backend: Backend = eqx.field(static=True)

    def __check_init__(self) -> None:
        self.spaces[0].mesh._check_precision()

    @functools.partial(jax.jit, static_argnames="local")
    def __call__(self, fields: Fields, local: Locality = False) -> Fields:
        """Return the residual. If `local`, fields are gathered ones, and nothing is scattered."""
        return self._sum(fields, local, diagonal=False)

    @jax.jit
    def lumped_diagonal(self, fields: Fields) -> Fields:
        """Return the Jacobian's diagonal, as if two nodes of a cell never shared an unknown."""
        return self._sum(fields, local=False, diagonal=True)

    @jax.jit
    def sample(self, fields: Fields) -> Float[Array, "cells entries points"]:
        """Evaluate the first integrand, which here gives a plain vector, at all of its points."""
        points = _Points(self, self.terms[0], fields, local=False)
        evaluate = lambda raws, *rest: [points.evaluate(raws, *rest)[0]]
        return points.run(evaluate, [Slot(Per.POINT, fields[0])])[0]

    def snapshot(self, dtype: Any) -> "WeakForm":
        """Return the form for fields of this type, with users' functions as they are now."""

        def traced(term: Term) -> Term:
            data, integrand, examples = self._abstract(term, dtype)
            call = lambda data, *arguments: integrand(data)(*arguments)
            program = Snapshot(call, *examples, constant_size=KERNEL_CONSTANT_SIZE)
            return Term(term.geometry, Partial(Snapshot.__call__, program, data))

        return self.with_terms(list(map(traced, self.terms)))

    def inspect(self, term: Term, study: Callable[..., T], dtype: Any) -> T:
        """Return `study(integrand, fields, x, normal)` of a term, with abstract arguments."""
        (_, integrand, examples), found = self._abstract(term, dtype), []
        jax.eval_shape(lambda data, *rest: found.append(study(integrand(data), *rest)), *examples)
        return found[0]

    def linearized(self, fields: Fields) -> "WeakForm":
        """Return the Jacobian at `fields`. On subspaces its terms give their Galerkin operator."""
        state = tuple(map(Field, self.spaces, fields))
        return self.with_integrands(lambda integrand: _Linearised(integrand, state))

    def with_terms(self, terms: Sequence[Term]) -> "WeakForm":
        return WeakForm(self.spaces, tuple(terms), self.backend)

    @property
    def has_interior_terms(self) -> bool:
        return any(term.is_interior for term in self.terms)

    def without_interior(self) -> "WeakForm":
        return self.with_terms([term for term in self.terms if not term.is_interior])

    def with_integrands(self, wrap: Callable[[Any], Integrand]) -> "WeakForm":
        return self.with_terms([Term(t.geometry, wrap(t.integrand.unwrap())) for t in self.terms])

    def with_cell_integrand(self, wrap: Callable[[Any], Integrand]) -> "WeakForm":
        cells, *faces = self.terms
        return self.with_terms([Term(cells.geometry, wrap(cells.integrand.unwrap())), *faces])

    def _abstract(self, term: Term, dtype: Any) -> tuple[list[Any], Callable[..., Any], Any]:
        """Return a term's data, its integrand as a function of them, and shapes at one point."""
        leaves, structure = jax.tree.flatten(term.integrand.unwrap(), is_leaf=is_varying)
        is_data = lambda leaf: is_varying(leaf) or eqx.is_array(leaf)
        data, code = eqx.partition(leaves, is_data, is_leaf=is_varying)
        mesh, dtype = self.spaces[0].mesh, working_dtype(dtype)

        def example(leaf: Any) -> Any:
            if is_varying(leaf):
                return coefficient_example(leaf, mesh, term.geometry, dtype)
            # Guards against overflow in a law must see the precision that it runs in.
            is_float = eqx.is_inexact_array(leaf)
            return jax.ShapeDtypeStruct(real(leaf).shape, dtype) if is_float else leaf

        def integrand(data: list[Any]) -> Integrand:
            pairs = zip(data, code, strict=True)
            return structure.unflatten([b if a is None else a for a, b in pairs])

        fields = tuple(with_sides(field_example(s, dtype), term.geometry) for s in self.spaces)
        x = jax.ShapeDtypeStruct((mesh.dim,), dtype)
        return data, integrand, (list(map(example, data)), fields, x, x)

    def _sum(self, fields: Fields, local: Locality, diagonal: bool) -> Fields:
        stored = jnp.result_type(*fields)
        wide = tuple(u.astype(working_dtype(stored)) for u in fields)
        points = (_Points(self, term, wide, local) for term in self.terms)
        parts = [side for each in points for side in each.integrate(diagonal)]
        return tuple(
            functools.reduce(jnp.add, part).astype(stored) for part in zip(*parts, strict=True)
        )


class _Points:
    """One term as the cell kernel sees it: its operands, and what happens at each point.

    Between cells there is a sampler for each side and space, and values are stacked by side.
    """

    def __init__(self, form: WeakForm, term: Term, fields: Fields, local: Locality):
        self.form, self.geometry, self.dtype = form, term.geometry, fields[0].dtype
        self.sides, self.fields = term.geometry.sides, fields * len(term.geometry.sides)
        self.samplers = [
            Sampler(space, side, _rows(side, which, local))
            for which, side in enumerate(self.sides)
            for space in form.spaces
        ]
        self.slots = list(map(Sampler.slot, self.samplers, self.fields))
        leaves, self.structure = jax.tree.flatten(term.integrand.unwrap(), is_leaf=is_varying)
        self.leaves = [x.astype(self.dtype) if eqx.is_inexact_array(x) else x for x in leaves]

    def run(self, at_point: Callable[..., Any], results: list[Slot]) -> list[Array]:
        """Call the kernel. `at_point` takes what it reads of fields, frames, data and geometry."""
        spaces, backend = self.form.spaces, self.form.backend
        varying = {i: leaf for i, leaf in enumerate(self.leaves) if is_varying(leaf)}
        data = lambda side: {i: coefficient_slots(x, spaces, side) for i, x in varying.items()}
        operands = (
            self.slots,
            [sampler.frame() for sampler in self.samplers],
            list(map(data, self.sides)),
            list(map(geometry_slots, self.sides)),
        )
        grid = tuple(map(len, self.geometry.points))
        if self.geometry.faces is not None:
            # Without nodes behind it, a face is a cell of one dimension less, as Pallas needs.
            is_flat = len(grid) > 1 and not any(
                isinstance(s.kind, Nodal) for s in jax.tree.leaves(operands)
            )
            grid, backend = (grid[1:], backend) if is_flat else (grid, without_pallas(backend))
        return over_cells(
            at_point,
            operands,
            results,
            cells=self.geometry.count,
            grid=grid,
            dtype=self.dtype,
            backend=backend,
            devices=spaces[0]._devices,
        )

    def evaluate(self, raws: list[Array], frames: Any, reads: list[Any], places: list[Any]) -> Any:
        """Return the integrand's results, and the function that weighs and tests them."""
        leaves, count = self.leaves, len(self.form.spaces)
        maps = list(map(geometry_at, self.sides, places))
        sampled = [
            {i: coefficient_at(leaves[i], own[i], side, x, inverse) for i in own}
            for side, own, (x, inverse, _) in zip(self.sides, reads, maps, strict=True)
        ]
        integrand = self.structure.unflatten((dict(enumerate(leaves)) | _stacked(sampled)).values())

        def physical(raws: list[Array]) -> Values:
            triples = enumerate(zip(self.samplers, raws, frames, strict=True))
            values = [
                s.physical(raw, frame, *maps[i // count][:2]) for i, (s, raw, frame) in triples
            ]
            return _stacked([tuple(values[i : i + count]) for i in range(0, len(values), count)])

        (x, inverse, weight), (values, transposed) = maps[0], jax.vjp(physical, raws)
        weighted = lambda result: weight * result.astype(weight.dtype)
        test = lambda results: transposed(jax.tree.map(weighted, results))[0]
        return integrand(values, x, outward_normal(inverse)), test

    def integrate(self, diagonal: bool) -> list[Fields]:
        """Return the result of each side."""

        def residual(*operands: Any) -> Any:
            results, test = self.evaluate(*operands)
            return test(results)

        def diagonal_entries(*operands: Any) -> Any:
            jacobian = jax.jacfwd(residual)(*operands)
            return [each.diagonal_entries(jacobian[i][i]) for i, each in enumerate(self.samplers)]

        if diagonal:
            slots = list(map(Sampler.diagonal_slot, self.samplers, self.slots))
            results = self.run(diagonal_entries, slots)
        else:
            results = self.run(residual, self.slots)
        triples, count = (
            zip(self.samplers, results, self.fields, strict=True),
            len(self.form.spaces),
        )
        fields = [sampler.collect(result, like, diagonal) for sampler, result, like in triples]
        return [tuple(fields[i : i + count]) for i in range(0, len(fields), count)]


def _stacked(by_side: list[Any]) -> Any:
    return by_side[0] if len(by_side) == 1 else jax.tree.map(lambda *x: jnp.stack(x), *by_side)


def _rows(side: Geometry, which: int, local: Locality) -> Geometry | None:
    """Return a geometry whose cells are a side's rows in the fields, if those are gathered."""
    if local != "by face":
        return side if local else None
    own = which * side.count + jnp.arange(side.count, dtype=jnp.int32)
    return eqx.tree_at(lambda each: each.faces.cells, side, own)
