"""Paths, backtests and maps against JAX, pyfeng, numba and vectorbt, in nanoseconds per step.

Each target applies to the results that the peer computes. The table also gives the time of the
complete job, with its summaries and metrics. The map's cells share their paths along its drift
axis; the last row, without a floor, is a map that has no such axis.
"""

from itertools import product
from typing import NamedTuple

import numba
import numpy as np

from benchmarks.report import print_header, print_row
from benchmarks.speed.measurement import measure_best_nanoseconds, measure_in_rounds
from benchmarks.speed.peers import load_peer_namespace, run_peer_script
from volvane.core.models import MODELS
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import compute_chunks
from volvane.core.numerics.random import derive_key
from volvane.core.numerics.simd import SIMD_WIDTH, allocate_aligned, load, store
from volvane.core.simulation.monte_carlo import Simulation
from volvane.core.simulation.path_batch import PathBatch, count_groups, to_lanes
from volvane.core.simulation.simulator import SimulationWorkspace, TimeGrid
from volvane.core.trading.aspi import AspiMap
from volvane.core.trading.backtest import Backtest
from volvane.core.trading.benchmarks import simulate_passive_portfolio
from volvane.core.trading.cell_trading import Cell
from volvane.core.trading.ledger import simulate_indicator_portfolio
from volvane.core.trading.ledger_types import ACTIVE, LedgerArrays
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies import STRATEGIES
from volvane.core.trading.strategy_batch import StrategyBatch
from volvane.core.trading.universe import Universe

PATH_COUNT = 10_000
STEP_COUNT = 1260
GROUPS_PER_BATCH = 5
BACKTEST_CALL_COUNT = 10  # as in backtest_compiled.py
MAP_PATH_COUNT = 1000
BATES = MODELS["bates"]
MACD = STRATEGIES["macd"]
SINGLE_THREAD = ExecutionContext(thread_count=1)


class KernelTiming(NamedTuple):
    """CPU time per step, for the peer's work and for the complete job, and a check of accuracy."""

    kernel_nanoseconds: float
    job_nanoseconds: float
    accuracy_note: str


def compute_all_chunks(computation):
    return compute_chunks(computation.compute_chunks, range(computation.chunk_count), SINGLE_THREAD)


def measure_path_simulation(scheme):
    """Return the `KernelTiming` of simulating and storing Heston paths by `scheme`."""
    parameters = load_peer_namespace()["HESTON"]
    time_grid = TimeGrid(step_count=STEP_COUNT, dt=1 / 252, scheme=scheme)
    path_generator = BATES.simulator.build_path_generator(parameters, time_grid)

    def simulate_final_log_prices():
        workspace = SimulationWorkspace(
            key=derive_key(1),
            group_count=GROUPS_PER_BATCH,
            step_count=STEP_COUNT,
            initial_price=1.0,
        )
        batch_count = PATH_COUNT // SIMD_WIDTH // GROUPS_PER_BATCH
        prices = allocate_aligned((batch_count, *workspace.path_batch.prices.shape))
        for batch_index, batch_prices in enumerate(prices):
            workspace.generate_batch(
                path_generator, batch_index * GROUPS_PER_BATCH, out=batch_prices
            )
        return np.log(prices[:, :, -1])

    kernel_nanoseconds, log_prices = measure_best_nanoseconds(
        simulate_final_log_prices, PATH_COUNT * STEP_COUNT
    )
    expected_mean = (parameters["mu"] - parameters["theta"] / 2) * STEP_COUNT / 252
    z_score = abs(log_prices.mean() - expected_mean) / log_prices.std() * PATH_COUNT**0.5

    simulation = Simulation(
        path_generator=path_generator,
        step_count=STEP_COUNT,
        path_count=PATH_COUNT,
        stored_path_count=PATH_COUNT,
        initial_price=1.0,
        seed=1,
    )
    job_nanoseconds, _ = measure_best_nanoseconds(
        lambda: compute_all_chunks(simulation), PATH_COUNT * STEP_COUNT
    )
    return KernelTiming(
        kernel_nanoseconds, job_nanoseconds, f"mean log price off by {z_score:.1f} se"
    )


@numba.njit
def trade_price_columns(indicator, grouped_closes, ratios, passive, rules, config, outputs):
    """Return the final wealth of each lane. The ledger needs the price ratios, which this adds."""
    group_count = len(grouped_closes)
    final_wealth = np.empty((group_count, SIMD_WIDTH))
    for group in range(group_count):
        prices = grouped_closes[group : group + 1]
        for offset in range(SIMD_WIDTH, prices.size, SIMD_WIDTH):
            store(ratios, offset, load(prices, offset) / load(prices, offset - SIMD_WIDTH))
        simulate_indicator_portfolio(
            indicator, 1.0, PathBatch(prices, ratios), passive, rules, config, outputs
        )
        final_wealth[group] = outputs.wealth[0, ACTIVE, 0]
    return final_wealth


def measure_backtests(peer_mean_profit):
    """Return the `KernelTiming` of 1,000 MACD backtests, checked against `peer_mean_profit`."""
    closes = load_peer_namespace()["prices"]().T
    # The peer also gets the prices in its preferred layout.
    grouped_closes = allocate_aligned((count_groups(len(closes)), STEP_COUNT, SIMD_WIDTH))
    grouped_closes[:] = to_lanes(closes)
    strategy = MACD(smoothing="paper")  # like the peer's, its averages start at the first price
    portfolio = Portfolio(buy_fraction=0.5, sell_fraction=0.5, cost_bps=0, fill_lag=0)
    universe = Universe.for_simulated_paths(1, np.ones(STEP_COUNT), periods_per_year=252)
    start_bar = strategy.slow + strategy.signal - 2
    lanes = StrategyBatch.from_strategies([strategy], universe, start_bar)
    config = portfolio.build_ledger_config(strategy, universe, start_bar, np.ones(1))
    # The peer computes no benchmark and no sum of returns.
    config = config._replace(includes_benchmarks=False, bar_mask=np.zeros(STEP_COUNT, bool))
    outputs = LedgerArrays.allocate(group_count=1, asset_count=1)
    batch = PathBatch.allocate(group_count=1, bar_count=STEP_COUNT)
    passive = simulate_passive_portfolio(batch, config)
    indicator = lanes.build_indicator(config)

    def compute_mean_profit_percent():
        final_wealth = trade_price_columns(
            indicator, grouped_closes, batch.ratios, passive, lanes.rules, config, outputs
        )
        return 100 * (final_wealth.ravel()[: len(closes)].mean() - 1)

    kernel_nanoseconds, mean_profit = measure_best_nanoseconds(
        compute_mean_profit_percent, closes.size, BACKTEST_CALL_COUNT
    )
    sweep = [
        MACD(fast=fast, slow=slow, signal=signal)
        for fast, slow, signal in product(range(5, 15), range(20, 30), range(5, 15))
    ]

    def run_sweep():
        backtest = Backtest(
            closes=closes[:1].copy(), periods_per_year=252, strategies=sweep, portfolio=portfolio
        )
        return backtest.compute_metrics(SINGLE_THREAD)

    job_nanoseconds, _ = measure_best_nanoseconds(run_sweep, closes.size, BACKTEST_CALL_COUNT)
    return KernelTiming(
        kernel_nanoseconds,
        job_nanoseconds,
        f"mean profit {mean_profit:.2f} against {peer_mean_profit:.2f}",
    )


def measure_aspi_map(name, values):
    """Return the `KernelTiming` of a map of 21 jump intensities by the `values` of `name`."""
    time_grid = TimeGrid(step_count=1134, dt=1 / 252, scheme="qe")
    strategy = MACD()
    portfolio = Portfolio()
    cells = []
    for jump_intensity, value in product(np.linspace(0, 10, 21), values):
        parameters = BATES.example_parameters | {
            "mu": -0.1,
            name: value,
            "jump_intensity": jump_intensity,
        }
        path_generator = BATES.simulator.build_path_generator(parameters, time_grid)
        cells.append(Cell(path_generator, strategy, portfolio))
    aspi_map = AspiMap(
        get_cell=cells.__getitem__,
        cell_count=len(cells),
        time_grid=time_grid,
        asset_count=1,
        path_count=MAP_PATH_COUNT,
        seed=0,
    )
    compute_map_chunks = aspi_map.build_chunk_function(SINGLE_THREAD)
    nanoseconds, results = measure_best_nanoseconds(
        lambda: aspi_map.summarize_cells(
            compute_chunks(compute_map_chunks, range(aspi_map.chunk_count), SINGLE_THREAD)
        ),
        len(cells) * MAP_PATH_COUNT * time_grid.step_count,
    )
    expected_growth = -0.1 - 0.02  # mu - theta / 2 in the first cell, which has no jumps
    z_score = abs(results.growth[0, 2] - expected_growth) / results.growth_standard_error[0, 2]
    return KernelTiming(nanoseconds, nanoseconds, f"growth of holding off by {z_score:.1f} se")


def measure_rows():
    """Return, for each row: its label, `KernelTiming`, peer's time, floor and goal."""
    jax_times = run_peer_script("paths_jax.py")["figure"]
    pyfeng_times = run_peer_script("paths_pyfeng.py")["figure"]
    numba_times = run_peer_script("paths_numba.py")["figure"]
    vectorbt = run_peer_script("backtest_vectorbt.py")
    compiled_loop_time = run_peer_script("backtest_compiled.py")["figure"]
    euler_time = min(
        jax_times["heston"], numba_times["heston_generator"], numba_times["heston_np_random"]
    )
    bates_time = min(
        jax_times["bates"], numba_times["bates_generator"], numba_times["bates_np_random"]
    )
    backtests = measure_backtests(vectorbt["mean_profit"]["from_signals"])
    sweep = backtests._replace(kernel_nanoseconds=backtests.job_nanoseconds, accuracy_note="")
    drift_map = measure_aspi_map("mu", np.linspace(-0.1, 0.5, 21))
    jump_map = measure_aspi_map("jump_sd", np.linspace(0.01, 0.05, 21))
    map_time = bates_time + compiled_loop_time
    return (
        ("Euler paths, stored", measure_path_simulation("euler"), euler_time, 6, 24),
        ("QE paths, stored", measure_path_simulation("qe"), pyfeng_times["heston_qe"], 8, 30),
        ("MACD backtests, beside a numba loop", backtests, compiled_loop_time, 2.5, 6),
        ("The same, beside vectorbt's high-level API", backtests, vectorbt["figure"], 25, 200),
        ("A sweep with every measure, beside that loop", sweep, compiled_loop_time, 0.8, 2),
        ("ASPI map, 21 x 21", drift_map, map_time, 18, 40),
        ("The same, with jump_sd in place of the drift", jump_map, map_time, 0, 40),
    )


def run_benchmark():
    """Print the table, and return missed targets."""
    repeats_by_row = measure_in_rounds(measure_rows)
    print_header("Work", "Volvane", "Peer", "Ratio", "Floor", "Goal", "Whole job", "Check")
    missed_targets = []
    for repeats in repeats_by_row:
        label, _, _, min_speedup, goal_speedup = repeats[0]
        timing = min(row[1] for row in repeats)
        peer_nanoseconds = min(row[2] for row in repeats)
        speedup = peer_nanoseconds / timing.kernel_nanoseconds
        print_row(
            label,
            f"{timing.kernel_nanoseconds:.2f}",
            f"{peer_nanoseconds:.1f}",
            f"{speedup:.1f}x",
            min_speedup,
            goal_speedup,
            f"{timing.job_nanoseconds:.2f}",
            timing.accuracy_note,
        )
        if speedup < min_speedup:
            missed_targets.append(label)
    return missed_targets
