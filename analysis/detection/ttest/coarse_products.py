"""Sums of products of columns, on values rounded to 15 levels: enough to rank pairs.

Why it is fast:
- A value takes four bits, so one instruction multiplies 32 and adds them in twos, and the sums
  of 256 rows fit 16-bit lanes. That is four times the work of a float32 matrix product a cycle.
- Rows are packed in twos, into panels of 16 columns that stay in the first-level cache.
- A tile of 4 x 32 sums stays in registers while the rows go by.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

PANEL, TILE_ROWS, TILE_COLUMNS, STEPS = 16, 4, 32, 128
# The spare steps keep the panels from competing for the same cache sets.
STRIDE = (STEPS + 2) * PANEL
# The inner fence lies this many levels from the middle one.
REACH, MIDDLE = 7.49, 8

INDEX: Any = ir.IntType(64)
WORD: Any = ir.IntType(32)
SHORTS: Any = ir.VectorType(ir.IntType(16), PANEL)
BYTES: Any = ir.VectorType(ir.IntType(8), 2 * PANEL)
WORDS: Any = ir.VectorType(WORD, PANEL)


@njit(nogil=True, cache=True, error_model="numpy")
def add_coarse_products(
    samples: np.ndarray, rows: np.ndarray, left: int, fences: np.ndarray, products: np.ndarray,
    sums: np.ndarray,
) -> None:  # fmt: skip
    """Add some rows' columns from `left` on. A value outside the inner fence counts as the middle.

    `products` is int32, blocks x size x span. It has each column of a block with the `span` from
    that block's start on, where that is not before the column itself. `sums` has the blocks' own.
    """
    n_blocks, size, span = products.shape
    width = (n_blocks - 1) * size + span
    right = min(left + width, samples.shape[1])
    centres, factors = fences[0, left:right], fences[1, left:right]
    panels, line = np.zeros((width // PANEL, STRIDE), np.uint16), np.zeros(width, np.uint16)
    for at in range(0, len(rows), 2 * STEPS):
        some = rows[at : at + 2 * STEPS]
        n_steps = (len(some) + 1) // 2
        for step in range(n_steps):
            line[:] = 0
            for half in range(min(2, len(some) - 2 * step)):
                _add_levels(
                    samples[some[2 * step + half], left:right], centres, factors, half, line
                )
            for j in range(len(sums)):
                sums[j] += (line[j] & 255) + (line[j] >> 8)
            for panel in range(len(panels)):
                _copy_panel(line, panel * PANEL, panels, panel * STRIDE + step * PANEL)  # pyright: ignore
        for block in range(n_blocks):
            for j in range(0, span, TILE_COLUMNS):
                for i in range(0, min(size, j + TILE_COLUMNS), TILE_ROWS):
                    columns, to = (
                        (block * size + i, block * size + j),
                        (block * size + i) * span + j,
                    )
                    _add_tile((panels, products), (*columns, n_steps, to, span))  # pyright: ignore


@njit(inline="always")
def _add_levels(x: Any, centres: Any, factors: Any, half: int, line: Any) -> None:
    weight = np.uint16(1 + 255 * half)
    for j in range(len(x)):
        value = (centres.dtype.type(x[j]) - centres[j]) * factors[j]
        inside = np.float32(value) if abs(value) <= 1 else np.float32(0)
        level = np.int32(inside * np.float32(REACH) + np.float32(MIDDLE + 0.5))
        line[j] += np.uint16(level) * weight


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _vector_at(builder: Any, data: Any, at: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), kind.as_pointer())


@intrinsic
def _copy_panel(_: Any, line: Any, at: Any, panels: Any, to: Any) -> tuple[Any, Callable[..., Any]]:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        source = _vector_at(builder, _data(context, builder, line, values[0]), values[1], SHORTS)
        target = _vector_at(builder, _data(context, builder, panels, values[2]), values[3], SHORTS)
        builder.store(builder.load(source, align=2), target, align=2)
        return context.get_dummy_value()

    return types.void(line, at, panels, to), emit


@intrinsic
def _add_tile(_: Any, arrays: Any, numbers: Any) -> tuple[Any, Callable[..., Any]]:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        both = zip(arrays, cgutils.unpack_tuple(builder, values[0]), strict=True)
        panels, products = (_data(context, builder, *each) for each in both)
        i, j, n_steps, to, span = cgutils.unpack_tuple(builder, values[1])
        avx2, parts = "+avx2" in context.codegen().magic_tuple()[2], range(TILE_COLUMNS // PANEL)
        totals = {
            (row, part): cgutils.alloca_once_value(builder, SHORTS(None))
            for row in range(TILE_ROWS)
            for part in parts
        }

        def start(column: Any) -> Any:
            panel, lane = builder.udiv(column, INDEX(PANEL)), builder.urem(column, INDEX(PANEL))
            return builder.gep(panels, [builder.add(builder.mul(panel, INDEX(STRIDE)), lane)])

        lefts, rights = start(i), start(j)
        with cgutils.for_range(builder, n_steps) as loop:
            at = builder.mul(loop.index, INDEX(PANEL))
            places = (builder.add(at, INDEX(part * STRIDE)) for part in parts)
            vectors = [
                builder.load(_vector_at(builder, rights, k, SHORTS), align=2) for k in places
            ]
            for row in range(TILE_ROWS):
                one = builder.load(builder.gep(lefts, [builder.add(at, INDEX(row))]))
                one = builder.insert_element(SHORTS(None), one, WORD(0))
                spread = builder.shuffle_vector(one, one, WORDS(None))
                for part in parts:
                    term = _multiply_add(builder, vectors[part], spread, avx2=avx2)
                    builder.store(
                        builder.add(builder.load(totals[row, part]), term), totals[row, part]
                    )
        for (row, part), total in totals.items():
            at = builder.add(to, builder.add(builder.mul(span, INDEX(row)), INDEX(part * PANEL)))
            target, wide = (
                _vector_at(builder, products, at, WORDS),
                builder.zext(builder.load(total), WORDS),
            )
            builder.store(builder.add(builder.load(target, align=4), wide), target, align=4)
        return context.get_dummy_value()

    return types.void(arrays, numbers), emit


def _multiply_add(builder: Any, one: Any, other: Any, *, avx2: bool) -> Any:
    """Return, in each lane, the product of the low bytes plus that of the high ones."""
    if avx2:
        kind = ir.FunctionType(SHORTS, [BYTES, BYTES])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pmadd.ub.sw")
        return builder.call(call, [builder.bitcast(each, BYTES) for each in (one, other)])
    low = builder.mul(*(builder.and_(each, SHORTS([255] * PANEL)) for each in (one, other)))
    high = builder.mul(*(builder.lshr(each, SHORTS([8] * PANEL)) for each in (one, other)))
    return builder.add(low, high)
