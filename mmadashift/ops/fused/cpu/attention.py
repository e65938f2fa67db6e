"""The attention of `attend_standardised` as one kernel. A task is one sample's head.

Torch's batched products reach a small share of the CPU's speed on 49 tokens. Scores are kept as
(key, query), so that the softmax runs down the rows with a query in each lane.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...attention import NORM_EPS
from ..site import refuse_second_order
from .launch import Kernel, called, inlined, private
from .pointwise import Vector, exp
from .scratch import Matrix, first_matrix, get, next_matrix, padded, put, transpose
from .simd import FLOAT32, LANES, floats, load, prefetch, splat, store, where_less

_FIELDS = "tokens affine upstream output affine_gradient samples count channels heads"
_QUERY_GAIN, _QUERY_BIAS, _VALUE_GAIN, _VALUE_BIAS = range(4)
# Rows of a product that are held in registers together. It divides the usual 49 tokens.
_BLOCK = 7


class _Head(NamedTuple):
    """Where a head lies in the tokens, and the scratch matrices, named for what they first hold."""

    channel: int
    start: int
    size: int
    tokens: Matrix
    queries: Matrix
    mixed: Matrix
    upstream: Matrix
    by_query: Matrix
    by_key: Matrix
    transposed: Matrix
    weights: Matrix
    by_score: Matrix


@called
def _multiply(left: Matrix, flip: bool, right: Matrix, out: Matrix, rows: int, inner: int) -> None:
    """out = left @ right, or leftᵀ @ right if `flip`."""
    down, along = (1, left.columns) if flip else (left.columns, 1)
    for row in range(0, rows, _BLOCK):
        for column in range(0, out.columns, LANES):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = splat(0)
            for index in range(inner):
                a = floats(left.address + 4 * (row * down + index * along))
                b = get(right, index, column)
                s0, s1, s2 = s0 + b * a[0], s1 + b * a[down], s2 + b * a[2 * down]
                s3, s4 = s3 + b * a[3 * down], s4 + b * a[4 * down]
                s5, s6 = s5 + b * a[5 * down], s6 + b * a[6 * down]
            for index, sums in enumerate((s0, s1, s2, s3, s4, s5, s6)):
                put(out, row + index, column, sums)


@inlined
def _head(job: Any, task: int, scratch: int) -> _Head:
    size = job.channels // job.heads
    channel = task % job.heads * size
    # With room for the rows that a last block of a product runs over.
    rows, columns, wide = padded(job.count) + _BLOCK, padded(size), padded(job.count)
    tokens = first_matrix(scratch, rows, columns)
    queries = next_matrix(tokens, rows, columns)
    mixed = next_matrix(queries, rows, columns)
    upstream = next_matrix(mixed, rows, columns)
    by_query = next_matrix(upstream, rows, columns)
    by_key = next_matrix(by_query, rows, columns)
    transposed = next_matrix(by_key, columns, wide)
    weights = next_matrix(transposed, rows, wide)
    by_score = next_matrix(weights, rows, wide)
    start = task // job.heads * job.count * job.channels + channel
    by_token = tokens, queries, mixed, upstream, by_query, by_key
    return _Head(*(channel, start, size) + by_token + (transposed, weights, by_score))  # noqa: RUF005


@inlined
def _affine(job: Any, head: _Head, row: int, column: int) -> Vector:
    return load(job.affine, row * job.channels + head.channel + column, head.size - column, FLOAT32)


@inlined
def _read(job: Any, head: _Head, address: int, matrix: Matrix) -> None:
    for token in range(job.count):
        for column in range(0, head.size, LANES):
            at = head.start + token * job.channels + column
            prefetch(address, at + head.size, FLOAT32)
            put(matrix, token, column, load(address, at, head.size - column, FLOAT32))


@inlined
def _find_weights(job: Any, head: _Head) -> None:
    count, weights = job.count, head.weights
    _read(job, head, job.tokens, head.tokens)
    for column in range(0, head.size, LANES):
        gain = _affine(job, head, _QUERY_GAIN, column)
        bias = _affine(job, head, _QUERY_BIAS, column)
        for token in range(count):
            put(head.queries, token, column, get(head.tokens, token, column) * gain + bias)
    transpose(head.queries, head.transposed)
    _multiply(head.tokens, False, head.transposed, weights, count, head.size)
    for query in range(0, count, LANES):
        largest, total = get(weights, 0, query), splat(0)
        for key in range(1, count):
            score = get(weights, key, query)
            largest = where_less(largest, score, score, largest)
        for key in range(count):
            below = get(weights, key, query) - largest
            # Weights far below fp32's precision are cut before they become subnormal.
            weight = where_less(below, -50, 0, exp(below))
            put(weights, key, query, weight)
            total += weight
        share = 1 / total
        for key in range(count):
            put(weights, key, query, get(weights, key, query) * share)


@inlined
def scratch_size(count: int, channels: int, heads: int) -> int:
    wide, columns = count + LANES + _BLOCK, channels // heads + LANES
    return wide * (7 * columns + 2 * wide) + LANES


def _forward(job: Any, begin: int, end: int, scratch: int) -> None:
    attend_heads(private(job), begin, end, scratch)


@inlined
def attend_heads(job: Any, begin: int, end: int, scratch: int) -> None:
    """The output may be the tokens themselves."""
    for task in range(begin, end):
        head = _head(job, task, scratch)
        _find_weights(job, head)
        _multiply(head.weights, True, head.tokens, head.mixed, job.count, job.count)
        for token in range(job.count):
            for column in range(0, head.size, LANES):
                value = get(head.mixed, token, column) * _affine(job, head, _VALUE_GAIN, column)
                value += _affine(job, head, _VALUE_BIAS, column)
                at = head.start + token * job.channels + column
                store(job.output, at, head.size - column, FLOAT32, value)


def _backward(job: Any, begin: int, end: int, scratch: int) -> None:
    job = private(job)
    count = job.count
    for task in range(begin, end):
        head = _head(job, task, scratch)
        _find_weights(job, head)
        _read(job, head, job.upstream, head.upstream)
        for column in range(0, head.size, LANES):
            gain = _affine(job, head, _VALUE_GAIN, column)
            for token in range(count):
                put(head.mixed, token, column, get(head.upstream, token, column) * gain)
        transpose(head.mixed, head.transposed)
        _multiply(head.tokens, False, head.transposed, head.by_score, count, head.size)
        for query in range(0, count, LANES):
            mean = splat(0)
            for key in range(count):
                mean += get(head.weights, key, query) * get(head.by_score, key, query)
            for key in range(count):
                centred = get(head.by_score, key, query) - mean
                put(head.by_score, key, query, get(head.weights, key, query) * centred)
        by_value = head.mixed
        _multiply(head.weights, False, head.upstream, by_value, count, count)
        _multiply(head.by_score, True, head.tokens, head.by_query, count, count)
        _multiply(head.by_score, False, head.queries, head.by_key, count, count)
        _write_gradients(job, head, task // job.heads, by_value)


@inlined
def _write_gradients(job: Any, head: _Head, sample: int, by_value: Matrix) -> None:
    for column in range(0, head.size, LANES):
        lanes = head.size - column
        query_gain = _affine(job, head, _QUERY_GAIN, column)
        value_gain = _affine(job, head, _VALUE_GAIN, column)
        of_query_gain = of_query_bias = of_value_gain = of_value_bias = splat(0)
        for token in range(job.count):
            x, query = get(head.tokens, token, column), get(head.by_query, token, column)
            value = get(by_value, token, column)
            gradient = query * query_gain + value * value_gain + get(head.by_key, token, column)
            store(job.output, head.start + token * job.channels + column, lanes, FLOAT32, gradient)
            of_query_gain, of_query_bias = of_query_gain + query * x, of_query_bias + query
            of_value_gain += value * x
            of_value_bias += get(head.upstream, token, column)
        at = 4 * sample * job.channels + head.channel + column
        for gradient in (of_query_gain, of_query_bias, of_value_gain, of_value_bias):
            store(job.affine_gradient, at, lanes, FLOAT32, gradient)
            at += job.channels


@cache
def _kernel(is_backward: bool) -> Kernel:
    return Kernel(_backward if is_backward else _forward, _FIELDS.split())


def _launch(tokens: Tensor, affine: Tensor, heads: int, upstream: Any, of_affine: Any) -> Tensor:
    samples, count, channels = tokens.shape
    output = torch.empty_like(tokens)
    values = tokens, affine, upstream, output, of_affine, samples, count, channels, heads
    scratch = scratch_size.py_func(count, channels, heads)
    _kernel(upstream is not None)(values, samples * heads, tokens.numel() * count, scratch)
    return output


class FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, affine: Tensor, heads: int) -> Tensor:
        ctx.heads = heads
        ctx.save_for_backward(tokens, affine)
        return _launch(_standardised(tokens)[0], affine, heads, None, None)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        refuse_second_order()
        tokens, affine = ctx.saved_tensors
        standard, *statistics = _standardised(tokens)
        by_sample = affine.new_empty(tokens.shape[0], *affine.shape)
        of_standard = _launch(standard, affine, ctx.heads, upstream.contiguous(), by_sample)
        of_tokens, _, _ = torch.ops.aten.native_layer_norm_backward(
            of_standard, tokens, tokens.shape[2:], *statistics, None, None, [True, False, False]
        )
        return of_tokens, by_sample.sum(dim=0), None


def _standardised(tokens: Tensor) -> tuple[Tensor, ...]:
    return torch.native_layer_norm(tokens, tokens.shape[2:], None, None, NORM_EPS)
