"""The hot loop: sums of the powers of centred samples, over one block of rows and columns.

Why it is fast:
- It is written as vector operations, so nothing depends on an auto-vectoriser. The vectors are
  LLVM's portable ones, which become SSE, AVX or NEON.
- It takes a few rows a pass, so a column's sums stay in registers during a pass and in the
  first-level cache between passes. It prefetches the next pass, whose rows lie far apart.
- Only the powers up to half the highest are formed. Each higher one is one fused multiply-add.
- In float32 it does twice the work a cycle. power_sums.py decides when that is accurate enough.

Numba's code generator builds it for one sample type and order in some hundredths of a second.
The kernel around it, which takes seconds to compile, then serves all types and orders.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

PASS_ROWS = 8
TILE_SAMPLES = 512
VECTOR_BYTES = 32
# The spare columns keep a block's rows from competing for the same cache sets.
BLOCK_WIDTH = TILE_SAMPLES + 16

INDEX: Any = ir.IntType(64)
BYTES: Any = ir.IntType(8).as_pointer()

_libraries = []  # The machine code lives as long as its library.


@global_compiler_lock
@cache
def vector_loop(dtype: np.dtype, precision: np.dtype, highest: int) -> int:
    """Return the address of `loop(samples, row_bytes, rows, n_rows, width, block, work)`.

    `samples` points at the block's first column in row 0, and `rows` at int64 row numbers.
    `block` is float64, `highest + 1` by BLOCK_WIDTH. Its row 0 brings the pivots, and its row p
    receives the sums of (x - pivot) ** p, computed in `precision` in `work`, which is as large.
    """
    name = f"power_sums_{dtype}_{precision}_{highest}"
    library = cpu_target.target_context.codegen().create_library(name)
    module = library.create_ir_module(name)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [INDEX] * 7), name)
    _Emitter(function, dtype, precision, highest).emit()
    library.add_ir_module(module)
    library.finalize()
    _libraries.append(library)
    return library.get_pointer_to_function(name)


def _llvm_type(dtype: np.dtype) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    return ir.IntType(8 * dtype.itemsize)


class _Emitter:
    def __init__(self, function: Any, dtype: np.dtype, precision: np.dtype, highest: int) -> None:
        self.builder: Any = ir.IRBuilder(function.append_basic_block())
        self.dtype, self.precision, self.highest = dtype, precision, highest
        self.samples, self.row_bytes, rows, self.n_rows, self.width, block, work = function.args
        self.rows = self.builder.inttoptr(rows, INDEX.as_pointer())
        self.block = self._rows_of(self.builder.inttoptr(block, ir.DoubleType().as_pointer()))
        self.float = _llvm_type(precision)
        work = self.builder.inttoptr(work, self.float.as_pointer())
        self.work = self._rows_of(work)

    def emit(self) -> None:
        builder, zero = self.builder, INDEX(0)
        self._copy(self.block[0], self.work[0])
        for row in self.work[1:]:
            cgutils.memset(builder, row, builder.mul(self.width, INDEX(self.precision.itemsize)), 0)

        # With few powers, wider vectors keep as many additions in flight.
        lanes = VECTOR_BYTES // self.precision.itemsize * max(1, 8 // self.highest)
        in_vectors = builder.and_(self.width, INDEX(-lanes))
        # Rows shorter than a vector share cache lines, and gain nothing from short passes.
        step = builder.select(cgutils.is_null(builder, in_vectors), self.n_rows, INDEX(PASS_ROWS))
        with cgutils.for_range_slice(builder, zero, self.n_rows, step) as (first, _):
            last = self._least(builder.add(first, step), self.n_rows)
            self._add_pass(first, last, zero, in_vectors, lanes)
            self._add_pass(first, last, in_vectors, self.width, 1)

        for source, target in zip(self.work[1:], self.block[1:], strict=True):
            self._copy(source, target)
        builder.ret_void()

    def _add_pass(self, first: Any, last: Any, left: Any, right: Any, lanes: int) -> None:
        builder, vector = self.builder, ir.VectorType(self.float, lanes)
        registers = [cgutils.alloca_once(builder, vector) for _ in range(self.highest)]
        ahead = self._least(INDEX(PASS_ROWS), builder.sub(self.n_rows, last))
        with cgutils.for_range_slice(builder, left, right, INDEX(lanes)) as (column, _):
            pivots, *totals = (self._vector_at(row, column, lanes) for row in self.work)
            pivot = builder.load(pivots, align=1)
            for register, total in zip(registers, totals, strict=True):
                builder.store(builder.load(total, align=1), register)
            with cgutils.for_range_slice(builder, first, last, INDEX(1)) as (at, _):
                if lanes > 1:
                    self._prefetch(self._vector_at(self._row(builder.add(at, ahead)), column, 1))
                x = builder.load(self._vector_at(self._row(at), column, lanes), align=1)
                self._add_powers(builder.fsub(self._widen(x, vector), pivot), registers)
            for register, total in zip(registers, totals, strict=True):
                builder.store(builder.load(register), total, align=1)

    def _add_powers(self, x: Any, registers: list[Any]) -> None:
        builder, half = self.builder, self.highest // 2
        name = f"llvm.fmuladd.v{x.type.count}f{8 * self.precision.itemsize}"
        multiply_add = self._declare(name, x.type, [x.type] * 3)
        powers = {1: x}
        for p in range(2, half + 1):
            powers[p] = builder.fmul(powers[p // 2], powers[p - p // 2])
        for p, register in enumerate(registers, 1):
            total = builder.load(register)
            if p <= half:
                total = builder.fadd(total, powers[p])
            else:
                total = builder.call(multiply_add, [powers[p // 2], powers[p - p // 2], total])
            builder.store(total, register)

    def _widen(self, x: Any, vector: Any) -> Any:
        if self.dtype.kind == "f":
            return x if self.dtype == self.precision else self.builder.fpext(x, vector)
        return (self.builder.sitofp if self.dtype.kind == "i" else self.builder.uitofp)(x, vector)

    def _copy(self, source: Any, target: Any) -> None:
        builder, wanted = self.builder, target.type.pointee
        with cgutils.for_range(builder, self.width) as loop:
            value = builder.load(builder.gep(source, [loop.index]))
            if value.type != wanted:
                convert = builder.fpext if wanted == ir.DoubleType() else builder.fptrunc
                value = convert(value, wanted)
            builder.store(value, builder.gep(target, [loop.index]))

    def _row(self, at: Any) -> Any:
        builder = self.builder
        offset = builder.mul(builder.load(builder.gep(self.rows, [at])), self.row_bytes)
        address = builder.add(self.samples, offset)
        return builder.inttoptr(address, _llvm_type(self.dtype).as_pointer())

    def _rows_of(self, block: Any) -> list[Any]:
        return [self.builder.gep(block, [INDEX(p * BLOCK_WIDTH)]) for p in range(self.highest + 1)]

    def _vector_at(self, row: Any, column: Any, lanes: int) -> Any:
        vector = ir.VectorType(row.type.pointee, lanes)
        return self.builder.bitcast(self.builder.gep(row, [column]), vector.as_pointer())

    def _prefetch(self, address: Any) -> None:
        word = ir.IntType(32)
        prefetch = self._declare("llvm.prefetch.p0", ir.VoidType(), [BYTES, word, word, word])
        read, keep, data = word(0), word(3), word(1)
        self.builder.call(prefetch, [self.builder.bitcast(address, BYTES), read, keep, data])

    def _declare(self, name: str, result: Any, arguments: list[Any]) -> Any:
        signature = ir.FunctionType(result, arguments)
        return cgutils.get_or_insert_function(self.builder.module, signature, name)

    def _least(self, one: Any, other: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", one, other), one, other)
