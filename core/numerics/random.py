"""SIMD random numbers: an independent xoshiro128++ stream (Blackman and Vigna) in each lane.

A stream depends only on a key, a stream id and its lane's global index, so a path is the same
whichever thread, shard or batch computes it.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from volvane.core.numerics.arrays import RealArray
from volvane.core.numerics.jit import inline_kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    SIMD_WIDTH,
    IntrinsicDefinition,
    SimdVector,
    SimdVectorType,
    allocate_aligned,
    emit_constant,
    emit_vector_pointer,
    load,
    sqrt,
    store,
)
from volvane.core.numerics.simd_math import LN_2, log2

type RandomKey = NDArray[np.uint64]  # shape (2,)
type RandomStreams = NDArray[np.uint32]  # generator states, shape (group_count, 4, SIMD_WIDTH)


def derive_key(seed: int, *branch: int) -> RandomKey:
    """Hash `seed` to a 128-bit key. Each distinct `branch` gives an independent key."""
    seed_sequence = np.random.SeedSequence(seed, spawn_key=branch)
    return seed_sequence.generate_state(2, np.uint64).astype(np.uint64)


@no_alloc_kernel
def _hash_splitmix64(counter: np.uint64) -> np.uint64:
    """Apply SplitMix64's output function to `counter`."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline_kernel
def create_streams(
    key: RandomKey, stream_id: int, first_group: int, group_count: int
) -> RandomStreams:
    """Seed one stream for each lane of some groups, with SplitMix64 as xoshiro's authors advise.

    Args:
        key: The output of `derive_key`.
        stream_id: Distinguishes independent uses of one key, such as diffusion shocks and jumps.
            It occupies the top 16 bits of the counter.
        first_group: The global index of the first group of `SIMD_WIDTH` lanes.
        group_count: The number of consecutive groups.
    """
    streams: RandomStreams = allocate_aligned((group_count, 4, SIMD_WIDTH), np.uint32)
    for group in range(group_count):
        for lane in range(SIMD_WIDTH):
            counter = np.uint64((stream_id << 48) + (first_group + group) * SIMD_WIDTH + lane)
            for key_index in range(2):
                word = _hash_splitmix64(key[key_index] + counter * np.uint64(0x9E3779B97F4A7C15))
                streams[group, 2 * key_index, lane] = word & np.uint64(0xFFFFFFFF)
                streams[group, 2 * key_index + 1, lane] = word >> np.uint64(32)
    return streams


def _emit_rotate_left(builder: Any, words: Any, bit_count: int) -> Any:
    """Emit the rotation of each of the 32-bit `words` to the left by `bit_count`."""
    high_bits = builder.shl(words, emit_constant(words, bit_count))
    low_bits = builder.lshr(words, emit_constant(words, 32 - bit_count))
    return builder.or_(high_bits, low_bits)


@intrinsic
def draw_uniform(_typing_context: Any, streams: Any, _group: Any) -> IntrinsicDefinition:
    """Draw float32 lanes in (0, 1] from one group of `streams`. The spacing near zero is 2^-31."""
    vector_type = SimdVectorType(types.float32)

    def codegen(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        states, group = arguments
        offset = builder.mul(group, group.type(4 * SIMD_WIDTH))
        base_pointer = emit_vector_pointer(context, builder, streams, states, offset)
        pointers = [builder.gep(base_pointer, [ir.IntType(32)(index)]) for index in range(4)]
        s0, s1, s2, s3 = (builder.load(pointer, align=4) for pointer in pointers)
        bits = builder.add(_emit_rotate_left(builder, builder.add(s0, s3), 7), s0)
        s2 = builder.xor(s2, s0)
        s3 = builder.xor(s3, s1)
        shifted_s1 = builder.shl(s1, emit_constant(s1, 9))
        next_state = (
            builder.xor(s0, s3),
            builder.xor(s1, s2),
            builder.xor(s2, shifted_s1),
            _emit_rotate_left(builder, s3, 11),
        )
        for word, pointer in zip(next_state, pointers, strict=True):
            builder.store(word, pointer, align=4)
        top_31_bits = builder.lshr(bits, emit_constant(bits, 1))
        unscaled = builder.sitofp(top_31_bits, context.get_value_type(vector_type))
        scaled = builder.fmul(unscaled, emit_constant(unscaled, 2.0**-31), flags=("contract",))
        return builder.fadd(scaled, emit_constant(scaled, 2.0**-32), flags=("contract",))

    return vector_type(streams, types.intp), codegen


@no_alloc_kernel
def draw_exponential(streams: RandomStreams, group: int) -> SimdVector:
    """Draw float32 lanes from the exponential distribution with mean one, using one `group`."""
    draws: SimdVector = -LN_2 * log2(draw_uniform(streams, group))
    return draws


@no_alloc_kernel
def fill_normals(streams: RandomStreams, normals: RealArray) -> None:
    """Fill `normals` with standard normal draws of magnitude up to 6.6, by the Box-Muller method.

    Three short loops are faster than one long loop, because the CPU then overlaps several groups.

    Args:
        streams: The streams of at least group_count groups.
        normals: The output, float32, shape (group_count, 2, SIMD_WIDTH).
    """
    group_count = len(normals)
    for group in range(group_count):
        # With no store between the draws, the generator's state stays in registers.
        uniforms = draw_uniform(streams, group), draw_uniform(streams, group)
        store(normals, 2 * group * SIMD_WIDTH, uniforms[0])
        store(normals, (2 * group + 1) * SIMD_WIDTH, uniforms[1])
    for offset in range(0, 2 * group_count * SIMD_WIDTH, 2 * SIMD_WIDTH):
        store(normals, offset, sqrt(-2 * LN_2 * log2(load(normals, offset))))
    for offset in range(0, 2 * group_count * SIMD_WIDTH, 2 * SIMD_WIDTH):
        radius = load(normals, offset)
        half_angle = math.pi * load(normals, offset + SIMD_WIDTH) - math.pi / 2
        # Taylor series for half the angle, then the double-angle formulas.
        x = half_angle * half_angle
        sine = half_angle * (
            1
            + x * (-1 / 6 + x * (1 / 120 + x * (-1 / 5040 + x * (1 / 362880 - x * (1 / 39916800)))))
        )
        cosine = 1 + x * (
            -1 / 2 + x * (1 / 24 + x * (-1 / 720 + x * (1 / 40320 - x * (1 / 3628800))))
        )
        scaled_sine = 2 * radius * sine
        store(normals, offset, radius - scaled_sine * sine)
        store(normals, offset + SIMD_WIDTH, scaled_sine * cosine)
