"""JAX primitives whose back end is chosen when a program is lowered for a device."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import jax
import jax.core
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

from .machine import gpu_obstacle

Backend = Literal["auto", "xla", "pallas"]
Implementation = Callable[..., Sequence[Array]]

_warned: set[str] = set()


class Unsupported(Exception):
    """A kernel cannot do a job that XLA can. The message gives the reason."""


def checked_backend(backend: Backend) -> Backend:
    """Return `backend`, or raise if there is no such back end."""
    if backend not in get_args(Backend):
        raise ValueError(f"backend must be 'auto', 'xla' or 'pallas', not {backend!r}.")
    return backend


def default_backend() -> Literal["xla", "pallas"]:
    """Return what `backend="auto"` means on JAX's default device.

    Where that is "pallas", a job that the kernels cannot do falls back to XLA, with a warning.
    """
    on_cuda = "cuda" in jax.devices()[0].client.platform_version.lower()
    return "pallas" if on_cuda and not gpu_obstacle() else "xla"


def run_on(
    platform: str,
    xla: Implementation,
    kernels: Mapping[str, Implementation],
    *arguments: Array,
    backend: Backend,
    **parameters: Any,
) -> Sequence[Array]:
    """Run the platform's kernel if `backend` allows. If it cannot, "auto" warns and uses `xla`."""
    if backend == "pallas" or (backend == "auto" and platform == "cuda"):
        try:
            if platform not in kernels:
                raise Unsupported(f"there is no Pallas kernel for a {platform} device")
            if platform == "cuda" and (obstacle := gpu_obstacle()):
                raise Unsupported(obstacle)
            return kernels[platform](*arguments, **parameters)
        except Unsupported as reason:
            if backend == "pallas":
                advice = "Use backend='auto' or 'xla'."
                raise ValueError(f"backend='pallas' cannot run: {reason}. {advice}") from None
            if str(reason) not in _warned:
                _warned.add(str(reason))
                warnings.warn(f"jaxfem uses its slower XLA path: {reason}.", stacklevel=1)
    return xla(*arguments, platform=platform, **parameters)


def portable_primitive(
    name: str,
    shapes: Callable[..., Sequence[Any]],
    xla: Implementation,
    kernels: Mapping[str, Implementation],
) -> Primitive:
    """Create a primitive with several results, a `backend` parameter and no derivative rules.

    `shapes`, `xla` and the `kernels` of each platform take its operands and other parameters;
    `xla` takes the `platform` too. A kernel may raise `Unsupported`. Behind a primitive,
    transformations never see a kernel's mutable references. Unless its rule is replaced, `vmap`
    runs one member at a time.
    """
    primitive = Primitive(name)
    primitive.multiple_results = True

    @primitive.def_abstract_eval
    def _(*avals: Any, backend: Backend, **parameters: Any) -> list[Any]:
        return [jax.core.ShapedArray(s.shape, s.dtype) for s in shapes(*avals, **parameters)]

    @functools.partial(jax.jit, static_argnums=0)
    def compiled(parameters: tuple[tuple[str, Any], ...], *arguments: Array) -> Any:
        return primitive.bind(*arguments, **dict(parameters))

    @primitive.def_impl
    def _(*arguments: Array, **parameters: Any) -> Any:
        with jax.disable_jit(False):
            return compiled(tuple(parameters.items()), *arguments)

    for platform in (None, "cpu", "cuda", "tpu"):
        run = lambda *a, _on=platform or "non-CUDA", **p: run_on(_on, xla, kernels, *a, **p)
        mlir.register_lowering(primitive, mlir.lower_fun(run), platform)

    def batched(arguments: Sequence[Array], axes: Sequence[int | None], **parameters: Any) -> Any:
        pairs = list(zip(arguments, axes, strict=True))

        def member(rows: list[Array | None]) -> Any:
            picked = [a if row is None else row for a, row in zip(arguments, rows, strict=True)]
            return primitive.bind(*picked, **parameters)

        rows = [None if axis is None else jnp.moveaxis(a, axis, 0) for a, axis in pairs]
        results = jax.lax.map(member, rows)
        return results, [0] * len(results)

    batching.primitive_batchers[primitive] = batched
    return primitive
