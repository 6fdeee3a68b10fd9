"""The lattice filter, which integrates the variance out bar by bar, with no Monte Carlo noise.

With x and x' the opening and closing nodes, j the number of jumps and r the return:

    q(x') = sum over x and j of w(x) P(x', j | x) f(r | x, x', j)
    log-likelihood += ln sum(q);    w = q / sum(q)
"""

import math
from typing import NamedTuple

import numpy as np

from volvane.core.models.heston.dynamics import Dynamics, compute_transition_parameters
from volvane.core.models.heston.lattice import GROUP_SIZE, Lattice, Resolution, build_lattice
from volvane.core.models.heston.pruning import FilterData, compute_pruning_depths
from volvane.core.models.heston.transition_density import TransitionBlocks, evaluate_block_pair
from volvane.core.models.heston.transition_table import (
    build_transition_blocks,
    compute_log2_jump_probabilities,
)
from volvane.core.numerics.arrays import BoolArray, FloatArray, IntArray, RealArray
from volvane.core.numerics.execution_context import StopFlag, should_stop
from volvane.core.numerics.jit import inline_kernel, kernel, no_alloc_kernel
from volvane.core.numerics.simd import (
    full_like,
    load_half,
    load_scalar,
    reduce_max,
    reduce_sum,
    store,
)
from volvane.core.numerics.simd_math import LN_2, log2
from volvane.core.numerics.unrolling import prevent_unrolling

# A bar's density is reliable only if it exceeds the pruning cutoff by this many bits.
_MIN_MARGIN_BITS = 10.0
_MAX_RESTART_COUNT = 64  # the bar after a restart visits every node, which is slow


class BlockTargets(NamedTuple):
    """Where the terms of each transition block go. Each array has shape (block_count,).

    Attributes:
        offset: The flat index of its terms in `LatticeFilter.accumulators`.
        min_node, max_node: The extremes of `closing_node` over its group's blocks, up to this one.
    """

    offset: IntArray
    min_node: IntArray
    max_node: IntArray


class LatticeFilter(NamedTuple):
    """The tables of a lattice filter, and the arrays that `advance_filter` updates in place.

    Attributes:
        lattice: The nodes.
        blocks: The transition densities between the nodes.
        depths: (bar_count,) The pruning depth of each bar, in bits.
        log2_weights: (node_count,) log2 of each node's probability, given the returns so far.
        accumulators: (GROUP_SIZE, node_count + 3 GROUP_SIZE) Partial sums of q, zero between bars.
            Row k sums the blocks whose `closing_node` is k modulo `GROUP_SIZE`, shifted so that
            every store is aligned. Overlapping unaligned stores to a single row would stall the
            processor's store forwarding.
        targets: Indices that would otherwise be computed for each block of each bar.
    """

    lattice: Lattice
    blocks: TransitionBlocks
    depths: FloatArray
    log2_weights: RealArray
    accumulators: RealArray
    targets: BlockTargets


@kernel
def create_filter(
    model: Dynamics, data: FilterData, resolution: Resolution, dtype_template: RealArray
) -> LatticeFilter:
    """Build a filter of `data` under `model`, starting from the stationary distribution of v.

    The filter computes in the dtype of `dtype_template`, float32 or float64.
    """
    depths = compute_pruning_depths(model, data, resolution)
    max_depth = depths.max()
    transition = compute_transition_parameters(model)
    log2_jump_probabilities = compute_log2_jump_probabilities(model, max_depth)
    drift = model.mu * model.dt
    max_abs_residual = max(data.max_return - drift, drift - data.min_return)
    lattice = build_lattice(
        model, transition, resolution, max_depth, max_abs_residual, len(log2_jump_probabilities)
    )
    blocks = build_transition_blocks(
        model, transition, lattice, log2_jump_probabilities, max_depth, data, dtype_template
    )
    dtype = dtype_template.dtype
    row_size = len(lattice.volatility) + 3 * GROUP_SIZE
    return LatticeFilter(
        lattice=lattice,
        blocks=blocks,
        depths=depths,
        log2_weights=lattice.log2_stationary_probability.astype(dtype),
        accumulators=np.zeros((GROUP_SIZE, row_size), dtype),
        targets=_compute_block_targets(blocks, row_size),
    )


@inline_kernel
def _compute_block_targets(blocks: TransitionBlocks, row_size: int) -> BlockTargets:
    offsets, min_nodes, max_nodes = np.empty((3, blocks.group_offsets[-1]), np.int64)
    for group in range(len(blocks.group_offsets) - 1):
        min_node = row_size
        max_node = -GROUP_SIZE
        for block in range(blocks.group_offsets[group], blocks.group_offsets[group + 1]):
            node = blocks.closing_node[block]
            row = node % GROUP_SIZE
            offsets[block] = row * row_size + node - row + GROUP_SIZE
            min_nodes[block] = min_node = min(min_node, node)
            max_nodes[block] = max_node = max(max_node, node)
    return BlockTargets(offset=offsets, min_node=min_nodes, max_node=max_nodes)


@no_alloc_kernel
def advance_filter(
    lattice_filter: LatticeFilter, log_return: float, depth: float, start_node: int, stop_node: int
) -> tuple[float, int, int]:
    """Update the weights of `lattice_filter` in place with one bar's `log_return`.

    Args:
        lattice_filter: The filter, whose weights lie on the nodes [start_node, stop_node).
        log_return: The bar's log return.
        depth: The bar's pruning depth, in bits.
        start_node: The first node with weight, a multiple of `GROUP_SIZE`.
        stop_node: The exclusive end of the nodes with weight, a multiple of `GROUP_SIZE`.

    Returns:
        log2_density: log2 of the predictive density of `log_return` per `return_scale`, or -inf if
            it is within `_MIN_MARGIN_BITS` of the pruning cutoff.
        start_node, stop_node: The range of the updated weights.
    """
    blocks = lattice_filter.blocks
    log2_weights = lattice_filter.log2_weights
    accumulators = lattice_filter.accumulators
    targets = lattice_filter.targets
    node_count = len(log2_weights)
    row_size = accumulators.shape[1]
    min_closing_node = node_count
    max_closing_node = -GROUP_SIZE
    for node in range(start_node, stop_node, GROUP_SIZE):
        log2_weight = load_half(log2_weights, node)
        log2_cutoff = -depth - reduce_max(log2_weight)
        first_block = block = load_scalar(blocks.group_offsets, node // GROUP_SIZE)
        stop_block = load_scalar(blocks.group_offsets, node // GROUP_SIZE + 1)
        while block < stop_block and load_scalar(blocks.log2_peak, block) > log2_cutoff:
            for terms in evaluate_block_pair(blocks, block, log_return, log2_weight):
                offset = load_scalar(targets.offset, block)
                store(accumulators, offset, load_half(accumulators, offset) + terms)
                block += 1
        if block > first_block:
            min_closing_node = min(min_closing_node, load_scalar(targets.min_node, block - 1))
            max_closing_node = max(max_closing_node, load_scalar(targets.max_node, block - 1))

    start_node = max(min_closing_node & -GROUP_SIZE, 0)
    stop_node = min((max_closing_node + 2 * GROUP_SIZE - 1) & -GROUP_SIZE, node_count)
    zero = full_like(load_half(accumulators, 0), 0.0)
    mass = zero
    for node in range(start_node, stop_node, GROUP_SIZE):
        prevent_unrolling()
        joint_density = zero
        for row in range(GROUP_SIZE):
            offset = row * row_size + node
            joint_density = joint_density + load_half(accumulators, offset + GROUP_SIZE - row)
            store(accumulators, offset, zero)
        mass = mass + joint_density
        store(log2_weights, node, log2(joint_density))
    log2_normalizer = log2(full_like(mass, reduce_sum(mass)))
    for row in range(GROUP_SIZE):
        store(accumulators, row * row_size + stop_node, zero)
    for node in range(start_node, stop_node, GROUP_SIZE):
        prevent_unrolling()
        store(log2_weights, node, load_half(log2_weights, node) - log2_normalizer)
    log2_density = np.float64(reduce_max(log2_normalizer))
    is_reliable = log2_density > _MIN_MARGIN_BITS - depth
    return (log2_density if is_reliable else -math.inf), start_node, stop_node


@no_alloc_kernel
def _reset_weights(lattice_filter: LatticeFilter) -> tuple[int, int]:
    """Set the weights to the stationary distribution, and return the range of their nodes."""
    log2_weights = lattice_filter.log2_weights
    for node in range(len(log2_weights)):
        log2_weights[node] = lattice_filter.lattice.log2_stationary_probability[node]
    return 0, len(log2_weights)


@kernel
def compute_log_likelihoods(
    parameter_rows: FloatArray,
    data: FilterData,
    resolution: Resolution,
    dtype_template: RealArray,
    stop_flag: StopFlag,
) -> tuple[FloatArray, BoolArray]:
    """Run the filter over `data` for each of `parameter_rows` (n, 9), the fields of `Dynamics`.

    Returns:
        log_likelihoods: (n,) Where `has_underflowed`, only an approximate upper bound: each
            underflowing bar counts at the largest density that it can have, and restarts the
            filter. It is -inf if more than `_MAX_RESTART_COUNT` bars underflow.
        has_underflowed: (n,) Whether some return is too improbable for `resolution`.
    """
    log_likelihoods = np.empty(len(parameter_rows))
    has_underflowed = np.empty(len(parameter_rows), np.bool_)
    bar_count = len(data.log_returns)
    log_scale = (bar_count - data.conditioning_count) * math.log(data.return_scale)
    for index in range(len(parameter_rows)):
        row = parameter_rows[index]
        model = Dynamics(
            mu=row[0],
            kappa=row[1],
            theta=row[2],
            sigma=row[3],
            rho=row[4],
            jump_intensity=row[5],
            jump_mean=row[6],
            jump_sd=row[7],
            dt=row[8],
        )
        lattice_filter = create_filter(model, data, resolution, dtype_template)
        start_node = 0
        stop_node = len(lattice_filter.log2_weights)
        log2_likelihood = 0.0
        restart_count = 0
        for bar in range(bar_count):
            depth = lattice_filter.depths[bar]
            log2_density, start_node, stop_node = advance_filter(
                lattice_filter, data.log_returns[bar], depth, start_node, stop_node
            )
            if log2_density == -math.inf and restart_count < _MAX_RESTART_COUNT:
                restart_count += 1
                log2_density = _MIN_MARGIN_BITS - depth
                start_node, stop_node = _reset_weights(lattice_filter)
            if bar >= data.conditioning_count or log2_density == -math.inf:
                log2_likelihood += log2_density
            if log2_density == -math.inf or should_stop(stop_flag):
                break
        has_underflowed[index] = restart_count > 0
        log_likelihoods[index] = LN_2 * log2_likelihood - log_scale
    return log_likelihoods, has_underflowed
