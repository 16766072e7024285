"""What XLA computes from one chunk."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from mest.data.sample import Chunk
from mest.engine.cut import over_rows
from mest.engine.graph import Inputs
from mest.engine.program import Program


def chunk_totals(
    program: Program,
    block: int,
    theta: jax.Array,
    constants: Any,
    chunk: Chunk,
    full: Any,
    first: Any = 0,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Return the sums of psi and of the objective and, if `full`, the bread and the meat.

    The number of blocks and `full` are run-time values, so one compilation serves every n and
    both kinds of pass, and a small sample pays only for the blocks that it fills. The rows that
    count begin at `first`.
    """

    def add_block(index: jax.Array, sums: Any) -> Any:
        def rows(column: Any) -> jax.Array:
            return lax.dynamic_slice_in_dim(
                column, first + index * block, block, allow_negative_indices=False
            )

        inputs = Inputs(theta, [*map(rows, chunk.columns)], constants)
        real = index * block + lax.iota(jnp.int32, block) < chunk.used
        weights, freq = lax.select(real, rows(chunk.weights), jnp.zeros(block)), rows(chunk.freq)
        psi, *objective = over_rows(program.graph.run, inputs, block)
        counts = weights * freq

        def add_matrices(bread: jax.Array, meat: jax.Array) -> tuple[jax.Array, jax.Array]:
            scores = psi * (weights * jnp.sqrt(freq))[:, None]
            return bread - program.cut.jacobian(inputs, counts), meat + scores.T @ scores

        matrices = lax.cond(full, add_matrices, lambda *unchanged: unchanged, *sums[2:])
        return sums[0] + counts @ psi, sum((counts @ row for row in objective), sums[1]), *matrices

    zeros = tuple(map(jnp.zeros, _shapes(program, len(theta))))
    return lax.fori_loop(0, lax.div(chunk.used + block - 1, jnp.int32(block)), add_block, zeros)


def batch_totals(
    program: Program, block: int, thetas: jax.Array, constants: Any, chunk: Chunk, places: Any
) -> Any:
    """Return full `chunk_totals` for several stretches of one chunk, each at its own theta."""
    starts, lengths, count = places

    def one(k: Any) -> Any:
        stretch = chunk._replace(used=lengths[k])
        return chunk_totals(program, block, thetas[k], constants, stretch, True, starts[k])

    def fill(k: jax.Array, stacks: Any) -> Any:
        return jax.tree.map(lambda stack, part: stack.at[k].set(part), stacks, one(k))

    empty = [jnp.zeros((len(thetas), *shape)) for shape in _shapes(program, thetas.shape[1])]
    return lax.fori_loop(0, count, fill, tuple(empty))


def _shapes(program: Program, p: int) -> list[tuple[int, ...]]:
    q = program.equations
    return [(q,), (), (q, p), (q, q)]


def chunk_rows(
    program: Program,
    function: Callable[..., Any],
    theta: jax.Array,
    constants: Any,
    chunk: Chunk,
    arguments: tuple[Any, ...],
) -> Any:
    """Return ``function(program, inputs, *arguments)`` for each row."""
    return over_rows(
        lambda inputs: function(program, inputs, *arguments),
        Inputs(theta, chunk.columns, constants),
        len(chunk.weights),
    )
