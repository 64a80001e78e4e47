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

from .._notices import announce_compiling
from .llvm import ffi
from .machine import gpu_obstacle

Backend = Literal["auto", "xla", "llvm", "pallas"]
Implementation = Callable[..., Sequence[Array]]

# The platforms on which a choice runs a kernel. The last choice is for integrals over faces.
_PLATFORMS = {
    "auto": ("cpu", "cuda"),
    "xla": (),
    "llvm": ("cpu",),
    "pallas": ("cuda", "tpu"),
    "auto without pallas": ("cpu",),
}
_warned: set[str] = set()


class Unsupported(Exception):
    """A kernel cannot do a job that XLA can. The message gives the reason."""


def checked_backend(backend: Backend) -> Backend:
    """Return `backend`, or raise if there is no such back end."""
    if backend not in get_args(Backend):
        raise ValueError(f"backend must be 'auto', 'xla', 'llvm' or 'pallas', not {backend!r}.")
    return backend


def without_pallas(backend: Backend) -> Any:
    """Return the choice that leaves to XLA what `backend` would give to a Pallas kernel."""
    return {"auto": "auto without pallas", "pallas": "xla"}.get(backend, backend)


def default_backend() -> Literal["xla", "llvm", "pallas"]:
    """Return what `backend="auto"` means on JAX's default device.

    A job that the kernels of "llvm" or "pallas" cannot do falls back to XLA, with a warning.
    """
    device = jax.devices()[0]
    if device.platform == "cpu":
        return "xla" if ffi.obstacle() else "llvm"
    on_cuda = "cuda" in device.client.platform_version.lower()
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
    is_required = backend in ("llvm", "pallas")
    try:
        if platform not in _PLATFORMS[backend]:
            if is_required:
                name = "Pallas" if backend == "pallas" else "LLVM"
                raise Unsupported(f"there is no {name} kernel for a {platform} device")
        elif platform in kernels:
            if platform == "cuda" and (obstacle := gpu_obstacle()):
                raise Unsupported(obstacle)
            return kernels[platform](*arguments, **parameters)
    except Unsupported as reason:
        if is_required:
            advice = "Use backend='auto' or 'xla'."
            raise ValueError(f"backend={backend!r} cannot run: {reason}. {advice}") from None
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

    def lower(platform: str, context: Any, *arguments: Any, **parameters: Any) -> Any:
        announce_compiling()
        # The CPU kernels' machine code exists only in this process.
        is_exported = context.module_context.lowering_parameters.for_export
        usable = {name: kernels[name] for name in kernels if not (is_exported and name == "cpu")}
        run = lambda *arrays, **options: run_on(platform, xla, usable, *arrays, **options)
        return mlir.lower_fun(run)(context, *arguments, **parameters)

    for platform in (None, "cpu", "cuda", "tpu"):
        mlir.register_lowering(
            primitive, functools.partial(lower, platform or "non-CUDA"), platform
        )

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
