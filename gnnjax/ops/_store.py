"""A hint to XLA's CPU backend."""

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from gnnjax.ops._kernels import cpu


def store(x: jax.Array) -> jax.Array:
    """Returns `x` unchanged, but makes XLA's CPU backend keep it in memory.

    This is a performance hint, which also covers the derivatives of `x`. Without it, XLA recomputes
    an elementwise expression for each operation that uses it, which is slow when there are many, as
    for a stage of an ODE solver. On other devices it does nothing.

    Args:
        x: Any array.

    Examples:
        >>> print(gnnjax.ops.store(jax.numpy.ones(2)))
        [1. 1.]
    """
    return _store_p.bind(jax.numpy.asarray(x))


_store_p = Primitive("gnnjax_store")
_store_p.def_impl(lambda x: x)
_store_p.def_abstract_eval(lambda x: x)
ad.deflinear2(_store_p, lambda cotangent, _: [store(cotangent)])
batching.defvectorized(_store_p)
mlir.register_lowering(_store_p, lambda _, x: [x])
mlir.register_lowering(_store_p, mlir.lower_fun(cpu.store, multiple_results=False), platform="cpu")
