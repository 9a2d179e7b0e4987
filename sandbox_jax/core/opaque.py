"""A call that JAX transforms as a whole, and always with float64 enabled inside it.

JAX lowers, batches and differentiates a program after it has been traced, under the precision that holds then. So
`jax.enable_x64` inside a float32 program is not enough: each of those steps must enter it again.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Flat = Callable[..., Sequence[Array]]

_call = Primitive("opaque_call")
_call.multiple_results = True


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of pytrees that computes in float64, and takes and returns arrays of the caller's precision."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if jax.enable_x64.value:
            return function(*arguments)
        leaves, structure = jax.tree.flatten(arguments)

        def flat(*leaves: Array) -> list[Array]:
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

        with jax.enable_x64(True):
            outputs = jax.tree.structure(jax.eval_shape(function, *arguments))
        return jax.tree.unflatten(outputs, _bind(flat, leaves))

    return call


def linear_call(forward: Flat, backward: Flat, fixed: Sequence[Array], linear: Sequence[Array]) -> list[Array]:
    """forward(*fixed, *linear), whose transpose in `linear` is backward(*fixed, *cotangents)."""
    return _call.bind(*fixed, *linear, function=forward, backward=backward, fixed=len(fixed))


def on_host(function: Callable[..., Any], like: Sequence[Array], *arrays: Any) -> list[Array]:
    """A NumPy function of arrays, whose results have the shapes and types of `like`.

    A callback's thread may have float64 disabled, and would then round what it is handed. So that travels as bits.
    """
    arrays = tuple(map(jnp.asarray, arrays))
    dtypes, kinds = [array.dtype for array in arrays], [array.dtype for array in like]

    def call(*given: Array) -> list[np.ndarray]:
        plain = (np.asarray(each) for each in given)
        results = function(
            *(x if x.dtype == dtype else x.view(dtype)[..., 0] for x, dtype in zip(plain, dtypes, strict=True))
        )
        results = (np.ascontiguousarray(x, kind) for x, kind in zip(results, kinds, strict=True))
        return [x[..., None].view(np.uint32) if x.itemsize == 8 else x for x in results]

    shapes = [jax.eval_shape(_as_bits, array) for array in like]
    results = jax.pure_callback(call, shapes, *map(_as_bits, arrays), vmap_method="sequential")
    return [lax.bitcast_convert_type(words, kind) for words, kind in zip(results, kinds, strict=True)]


def _as_bits(array: Array) -> Array:
    """A 64-bit array [...] as 32-bit words [..., 2], which no precision changes. Any other stays as it is."""
    return lax.bitcast_convert_type(array, jnp.uint32) if array.dtype.itemsize == 8 else array


def _bind(function: Flat, arrays: Sequence[Array]) -> list[Array]:
    return _call.bind(*arrays, function=function, backward=None, fixed=len(arrays))


@_call.def_impl
def _run(*arrays: Array, function: Flat, **_: Any) -> Sequence[Array]:
    with jax.enable_x64(True):
        return function(*arrays)


@_call.def_abstract_eval
def _shapes(*arrays: Any, function: Flat, **_: Any) -> list[Any]:
    with jax.enable_x64(True):
        return [jax.core.ShapedArray(each.shape, each.dtype) for each in jax.eval_shape(function, *arrays)]


def _lowered(context: Any, *arrays: Any, function: Flat, **_: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=True)(context, *arrays)


def _batched(arrays: Sequence[Array], axes: Sequence[Any], *, function: Flat, backward: Any, fixed: int) -> Any:
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    linear = [batching.bdim_at_front(*each, size) for each in zip(arrays[fixed:], axes[fixed:], strict=True)]

    def over_batch(flat: Flat) -> Flat:
        return lambda *each: jax.vmap(flat, (*axes[:fixed], *[0] * (len(each) - fixed)))(*each)

    results = linear_call(over_batch(function), backward and over_batch(backward), arrays[:fixed], linear)
    return results, [0] * len(results)


def _differentiated(arrays: Sequence[Array], tangents: Sequence[Any], *, function: Flat, **rest: Any) -> Any:
    results, count = _call.bind(*arrays, function=function, **rest), len(arrays)
    moving = [place for place, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    real = [place for place, result in enumerate(results) if jnp.issubdtype(result.dtype, jnp.floating)]

    def near(point: Sequence[Array]) -> tuple[Flat, list[Array]]:
        def restricted(*values: Array) -> list[Array]:
            changed = dict(zip(moving, values, strict=True))
            outputs = function(*(changed.get(place, array) for place, array in enumerate(point)))
            return [outputs[place] for place in real]

        return restricted, [point[place] for place in moving]

    def forward(*each: Array) -> list[Array]:
        return jax.jvp(*near(each[:count]), list(each[count:]))[1]

    def backward(*each: Array) -> list[Array]:
        restricted, point = near(each[:count])
        return list(jax.vjp(restricted, *point)[1](list(each[count:])))

    changes = dict(zip(real, linear_call(forward, backward, arrays, [tangents[each] for each in moving]), strict=True))
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [changes.get(place, zero) for place, zero in enumerate(zeros)]


def _transposed(cotangents: Sequence[Any], *arrays: Any, function: Flat, backward: Flat, fixed: int) -> list[Any]:
    pulled = linear_call(backward, function, arrays[:fixed], list(map(ad.instantiate_zeros, cotangents)))
    pairs = zip(arrays[fixed:], pulled, strict=True)
    return [None] * fixed + [each if ad.is_undefined_primal(array) else None for array, each in pairs]


mlir.register_lowering(_call, _lowered)
batching.primitive_batchers[_call] = _batched
ad.primitive_jvps[_call] = _differentiated
ad.primitive_transposes[_call] = _transposed
