"""A sum of integrals against test functions, with every parameter in place."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from .._basis.contraction import working_dtype
from .._kernels.cell.primitive import over_cells
from .._kernels.dispatch import Backend
from .._mesh.geometry import Geometry, outward_normal
from .._space.space import Space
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

Fields = tuple[Array, ...]  # one for each space
Values = tuple[FieldValue, ...]

# From each field's value and gradient, x and the normal, to what multiplies each test function's
# value and gradient. A pytree, whose varying coefficients are replaced by their values.
Integrand = Callable[[Values, Array, Array], Values]


def flatten(spaces: Sequence[Space], fields: Sequence[Array]) -> Array:
    return spaces[0]._devices.joined([field.ravel() for field in fields])


def unflatten(spaces: Sequence[Space], x: Array) -> Fields:
    parts = spaces[0]._devices.parted(x, [space.size for space in spaces])
    return tuple(part.reshape(space.shape) for part, space in zip(parts, spaces, strict=True))


class Term(eqx.Module):
    """An integral over the cells, or over some faces."""

    geometry: Geometry
    integrand: Function = eqx.field(converter=Function)


def _is_data(leaf: Any) -> bool:
    return is_varying(leaf) or eqx.is_array(leaf)


def _snapshot(term: Term, spaces: tuple[Space, ...], dtype: Any) -> Term:
    leaves, structure = jax.tree.flatten(term.integrand.unwrap(), is_leaf=is_varying)
    data, code = eqx.partition(leaves, _is_data, is_leaf=is_varying)
    mesh = spaces[0].mesh

    def example(leaf: Any) -> Any:
        if is_varying(leaf):
            return coefficient_example(leaf, mesh, term.geometry, dtype)
        # Guards against overflow in a law must see the precision that it runs in.
        return jax.ShapeDtypeStruct(real(leaf).shape, dtype) if eqx.is_inexact_array(leaf) else leaf

    def integrand(data: list[Any], *arguments: Any) -> Values:
        pairs = zip(data, code, strict=True)
        return structure.unflatten([b if a is None else a for a, b in pairs])(*arguments)

    fields = tuple(field_example(space, dtype) for space in spaces)
    x = jax.ShapeDtypeStruct((mesh.dim,), dtype)
    examples = list(map(example, data)), fields, x, x
    traced = Snapshot(integrand, *examples, constant_size=KERNEL_CONSTANT_SIZE)
    return Term(term.geometry, Partial(Snapshot.__call__, traced, data))


class _Tangent(eqx.Module):
    integrand: Integrand
    state: Any

    def __call__(self, fields: Values, x: Array, normal: Array) -> Values:
        return jax.jvp(lambda at: self.integrand(at, x, normal), (self.state,), (fields,))[1]


class WeakForm(eqx.Module):
    spaces: tuple[Space, ...]
    terms: tuple[Term, ...]  # the first is over the cells
    backend: Backend = eqx.field(static=True)

    def __check_init__(self) -> None:
        self.spaces[0].mesh._check_precision()

    @functools.partial(jax.jit, static_argnames="local")
    def __call__(self, fields: Fields, local: bool = False) -> Fields:
        """The residual. If `local`, fields are gathered ones, and nothing is scattered."""
        return self._sum(fields, local, diagonal=False)

    @jax.jit
    def lumped_diagonal(self, fields: Fields) -> Fields:
        """The Jacobian's diagonal, save that two nodes of a cell never share an unknown."""
        return self._sum(fields, local=False, diagonal=True)

    def snapshot(self, dtype: Any) -> "WeakForm":
        """The form for fields of this type, with users' functions as they are at this moment."""
        terms = (_snapshot(term, self.spaces, working_dtype(dtype)) for term in self.terms)
        return WeakForm(self.spaces, tuple(terms), self.backend)

    def linearized(self, fields: Fields) -> "WeakForm":
        """The Jacobian at `fields`. On subspaces its terms give their Galerkin operator."""
        state = tuple(map(Field, self.spaces, fields))
        return self.with_integrands(lambda integrand: _Tangent(integrand, state))

    def with_integrands(self, wrap: Callable[[Integrand], Integrand]) -> "WeakForm":
        terms = tuple(Term(term.geometry, wrap(term.integrand.unwrap())) for term in self.terms)
        return WeakForm(self.spaces, terms, self.backend)

    def _sum(self, fields: Fields, local: bool, diagonal: bool) -> Fields:
        stored = jnp.result_type(*fields)
        wide = tuple(u.astype(working_dtype(stored)) for u in fields)
        parts = [self._integrate(term, wide, local, diagonal) for term in self.terms]
        return tuple(
            functools.reduce(jnp.add, part).astype(stored) for part in zip(*parts, strict=True)
        )

    def _integrate(self, term: Term, fields: Fields, local: bool, diagonal: bool) -> Fields:
        geometry = term.geometry
        samplers = [Sampler(space, geometry, local) for space in self.spaces]
        leaves, structure = jax.tree.flatten(term.integrand.unwrap(), is_leaf=is_varying)
        leaves = [x.astype(fields[0].dtype) if eqx.is_inexact_array(x) else x for x in leaves]
        varying: dict[int, Any] = {i: leaf for i, leaf in enumerate(leaves) if is_varying(leaf)}
        slots = list(map(Sampler.slot, samplers, fields))
        operands = (
            slots,
            [sampler.frame() for sampler in samplers],
            {i: coefficient_slots(c, self.spaces, geometry) for i, c in varying.items()},
            geometry_slots(geometry),
        )

        def at_point(raws: list[Array], frames: Any, reads: Any, place: list[Array]) -> Any:
            x, inverse, weight = geometry_at(geometry, place)
            sampled = {i: coefficient_at(varying[i], reads[i], geometry, x, inverse) for i in reads}
            integrand = structure.unflatten((dict(enumerate(leaves)) | sampled).values())

            def physical(raws: list[Array]) -> Values:
                triples = zip(samplers, raws, frames, strict=True)
                return tuple(each.physical(raw, frame, x, inverse) for each, raw, frame in triples)

            values, test = jax.vjp(physical, raws)
            results = integrand(values, x, outward_normal(inverse))
            return test(jax.tree.map(lambda r: weight * r.astype(weight.dtype), results))[0]

        def diagonal_at_point(raws: list[Array], *rest: Any) -> Any:
            jacobian = jax.jacfwd(at_point)(raws, *rest)
            return [each.diagonal_entries(jacobian[i][i]) for i, each in enumerate(samplers)]

        results = over_cells(
            diagonal_at_point if diagonal else at_point,
            operands,
            list(map(Sampler.diagonal_slot, samplers, slots)) if diagonal else slots,
            cells=geometry.count,
            grid=tuple(map(len, geometry.points)),
            dtype=fields[0].dtype,
            backend=self.backend if geometry.faces is None else "xla",
            devices=self.spaces[0]._devices,
        )
        return tuple(s.collect(r, squared=diagonal) for s, r in zip(samplers, results, strict=True))
