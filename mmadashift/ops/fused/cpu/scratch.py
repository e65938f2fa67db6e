"""Small fp32 matrices that one thread works in. Their rows are whole vectors long."""

from typing import Any, NamedTuple

from .launch import inlined
from .pointwise import Vector
from .simd import FLOAT32, LANES, load, store, transpose_block


class Matrix(NamedTuple):
    address: int
    rows: int
    columns: int


@inlined
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@inlined
def first_matrix(memory: Any, rows: int, columns: int) -> Matrix:
    """`memory` is the address of enough room, and one vector more to align it."""
    return Matrix(memory + -memory % (4 * LANES), rows, columns)


@inlined
def next_matrix(previous: Matrix, rows: int, columns: int) -> Matrix:
    return Matrix(previous.address + 4 * previous.rows * previous.columns, rows, columns)


@inlined
def get(matrix: Matrix, row: int, column: int) -> Vector:
    return load(matrix.address, row * matrix.columns + column, LANES, FLOAT32)


@inlined
def put(matrix: Matrix, row: int, column: int, x: Vector) -> None:
    store(matrix.address, row * matrix.columns + column, LANES, FLOAT32, x)


@inlined
def transpose(source: Matrix, target: Matrix) -> None:
    for row in range(0, target.columns, LANES):
        for column in range(0, source.columns, LANES):
            block = source.address + 4 * (row * source.columns + column)
            turned = target.address + 4 * (column * target.columns + row)
            transpose_block(block, source.columns, turned, target.columns)
