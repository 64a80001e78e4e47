"""A sum of integrals against test functions, with every parameter in place."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Float

from .._basis import working_dtype
from .._kernels import Backend, Per, Slot, over_cells, without_pallas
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
)

T = TypeVar("T")
Fields = tuple[Array, ...]  # one for each space
Values = tuple[FieldValue, ...]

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
    def __call__(self, fields: Fields, local: bool = False) -> Fields:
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

        fields = tuple(field_example(space, dtype) for space in self.spaces)
        x = jax.ShapeDtypeStruct((mesh.dim,), dtype)
        return data, integrand, (list(map(example, data)), fields, x, x)

    def _sum(self, fields: Fields, local: bool, diagonal: bool) -> Fields:
        stored = jnp.result_type(*fields)
        wide = tuple(u.astype(working_dtype(stored)) for u in fields)
        parts = [_Points(self, term, wide, local).integrate(diagonal) for term in self.terms]
        return tuple(
            functools.reduce(jnp.add, part).astype(stored) for part in zip(*parts, strict=True)
        )


class _Points:
    """One term as the cell kernel sees it: its operands, and what happens at each point."""

    def __init__(self, form: WeakForm, term: Term, fields: Fields, local: bool):
        self.form, self.geometry, self.dtype = form, term.geometry, fields[0].dtype
        self.samplers = [Sampler(space, term.geometry, local) for space in form.spaces]
        self.slots = list(map(Sampler.slot, self.samplers, fields))
        leaves, self.structure = jax.tree.flatten(term.integrand.unwrap(), is_leaf=is_varying)
        self.leaves = [x.astype(self.dtype) if eqx.is_inexact_array(x) else x for x in leaves]

    def run(self, at_point: Callable[..., Any], results: list[Slot]) -> list[Array]:
        """Call the kernel. `at_point` takes what it reads of fields, frames, data and geometry."""
        geometry, spaces = self.geometry, self.form.spaces
        varying = {i: leaf for i, leaf in enumerate(self.leaves) if is_varying(leaf)}
        operands = (
            self.slots,
            [sampler.frame() for sampler in self.samplers],
            {i: coefficient_slots(leaf, spaces, geometry) for i, leaf in varying.items()},
            geometry_slots(geometry),
        )
        return over_cells(
            at_point,
            operands,
            results,
            cells=geometry.count,
            grid=tuple(map(len, geometry.points)),
            dtype=self.dtype,
            backend=self.form.backend
            if geometry.faces is None
            else without_pallas(self.form.backend),
            devices=spaces[0]._devices,
        )

    def evaluate(self, raws: list[Array], frames: Any, reads: Any, place: list[Array]) -> Any:
        """Return the integrand's results, and the function that weighs and tests them."""
        geometry, leaves = self.geometry, self.leaves
        x, inverse, weight = geometry_at(geometry, place)
        sampled = {i: coefficient_at(leaves[i], reads[i], geometry, x, inverse) for i in reads}
        integrand = self.structure.unflatten((dict(enumerate(leaves)) | sampled).values())

        def physical(raws: list[Array]) -> Values:
            triples = zip(self.samplers, raws, frames, strict=True)
            return tuple(each.physical(raw, frame, x, inverse) for each, raw, frame in triples)

        values, transposed = jax.vjp(physical, raws)
        weighted = lambda result: weight * result.astype(weight.dtype)
        test = lambda results: transposed(jax.tree.map(weighted, results))[0]
        return integrand(values, x, outward_normal(inverse)), test

    def integrate(self, diagonal: bool) -> Fields:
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
        pairs = zip(self.samplers, results, strict=True)
        return tuple(sampler.collect(result, squared=diagonal) for sampler, result in pairs)
