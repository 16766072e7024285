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
    program: Program, block: int, theta: jax.Array, constants: Any, chunk: Chunk, full: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Return the sums of psi and of the objective and, if `full`, the bread and the meat.

    The number of blocks and `full` are run-time values, so one compilation serves every n and
    both kinds of pass, and a small sample pays only for the blocks that it fills.
    """

    def add_block(index: jax.Array, sums: Any) -> Any:
        def rows(column: Any) -> jax.Array:
            return lax.dynamic_slice_in_dim(
                column, index * block, block, allow_negative_indices=False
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

    q, p = program.equations, len(theta)
    zeros = tuple(map(jnp.zeros, [q, (), (q, p), (q, q)]))
    return lax.fori_loop(0, lax.div(chunk.used + block - 1, jnp.int32(block)), add_block, zeros)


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


def row_psi(program: Program, inputs: Inputs) -> jax.Array:
    return program.graph.run(inputs, program.graph.outputs[:1])[0]


def row_leverage(program: Program, inputs: Inputs, inverse: jax.Array) -> jax.Array:
    """Return trace(A_i A^-1) for an unweighted row, given the inverse of the summed bread."""
    cut = program.cut
    slopes = cut.slopes(inputs, cut.at(inputs))
    if not cut.is_plain:
        inverse = (
            jax.jacrev(lambda theta: cut.at(inputs._replace(theta=theta)))(inputs.theta) @ inverse
        )
    return -(inverse.T * slopes).sum()
