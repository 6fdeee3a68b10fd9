"""The joint model beside multiarch, and whole risk reports of up to 500 assets as shards."""

import time

import multiarch
import numpy as np
import polars as pl

from benchmarks.report import print_header, print_row
from benchmarks.speed.estimators import SINGLE_THREAD, PeerComparison, print_comparisons
from benchmarks.speed.measurement import measure_best_nanoseconds, read_memory_megabytes
from benchmarks.speed.peers import run_peer_script
from benchmarks.speed.workloads import deploy_temporary_service
from tests.support.joint_returns import apply_gjr
from tests.support.reference_data import REFERENCE_DIRECTORY
from volvane.core.analysis.portfolio_risk.joint_model import fit_joint_model
from volvane.core.analysis.portfolio_risk.margins import MarginEstimator, ReturnPanel, fit_margins
from volvane.core.analysis.portfolio_risk.positions import Positions
from volvane.core.analysis.portfolio_risk.simulation import RiskSimulation

RETURN_COUNT = 2500
STEP_COUNT = 10
PATH_COUNT = 10_000
ASSET_COUNTS = (5, 50, 500)
FIVE_YEARS = 1260
MAX_MEGABYTES = 1000
MAX_TENFOLD_COST_RATIO = 11


def compare_with_multiarch():
    """Yield the rows of the fit and of its simulation, on the peer's 32 stocks."""
    peer_seconds = run_peer_script("dcc_multiarch.py")["figure"]
    prices = pl.read_csv(REFERENCE_DIRECTORY / "uk_stocks.csv").drop("date").drop_nulls()
    log_returns = np.diff(np.log(prices.to_numpy(order="c")), axis=0)[-RETURN_COUNT:]
    panel = ReturnPanel(log_returns=log_returns, periods_per_year=252)
    estimator = MarginEstimator.from_name("garch", {"gjr": True, "errors": "student_t"})
    weights = np.full(panel.asset_count, 1 / panel.asset_count)

    def fit_model():
        margins = fit_margins(panel, estimator, [panel.bar_count], SINGLE_THREAD)
        return margins, fit_joint_model(panel, margins, SINGLE_THREAD)

    def simulate_losses():
        return RiskSimulation.from_model(
            model,
            Positions.from_weights(weights),
            [estimator.build_innovation_filter(margin) for margin in margins],
            SINGLE_THREAD,
            horizons=[STEP_COUNT],
            path_count=PATH_COUNT,
            seed=0,
        ).simulate_losses(SINGLE_THREAD)

    fit_seconds, (margins, model) = measure_best_nanoseconds(fit_model, 1e9)
    simulation_seconds, simulated = measure_best_nanoseconds(simulate_losses, 1e9)
    peer_fit = multiarch.DCC(log_returns, vol="gjr", dist="t", estimator="composite").fit(se=None)
    peer_a, peer_b = peer_fit.corr_params[:2]
    yield PeerComparison(
        label="Dynamic correlation, 32 assets, GJR-t margins: s a fit",
        volvane_time=fit_seconds,
        peer_time=peer_seconds["fit_32"],
        min_speedup=20,
        goal_speedup=100,
        accuracy_note=f"a {model.dynamics.a:.4f} and b {model.dynamics.b:.3f}, "
        f"against {peer_a:.4f} and {peer_b:.3f}",
    )
    peer_returns = peer_fit.simulate(STEP_COUNT, PATH_COUNT, start="end", seed=0)["returns"]
    peer_losses = -np.expm1(peer_returns.sum(axis=1)) @ weights
    yield PeerComparison(
        label="Its simulation, 10,000 paths of 10 bars: s",
        volvane_time=simulation_seconds,
        peer_time=peer_seconds["simulate_32"],
        min_speedup=20,
        goal_speedup=100,
        accuracy_note=f"at equal weights, losses have an sd of {simulated.losses.std():.2%} "
        f"against {peer_losses.std():.2%}",
    )


def simulate_price_file(asset_count):
    """Return a wide CSV file of five years of closes, with one common factor."""
    rng = np.random.default_rng(0)
    loadings = rng.uniform(0.3, 0.8, asset_count)
    shocks = rng.standard_t(6, (FIVE_YEARS + 1, asset_count + 1)) / np.sqrt(1.5)
    residuals = loadings * shocks[:, :1] + np.sqrt(1 - loadings**2) * shocks[:, 1:]
    log_returns, _ = apply_gjr(residuals, np.full(asset_count, 1e-4))
    closes = pl.DataFrame(100 * np.exp(log_returns.cumsum(axis=0)))
    dates = pl.Series("date", np.busday_offset("2019-01-01", np.arange(FIVE_YEARS + 1)))
    closes.columns = [f"S{index}" for index in range(asset_count)]
    return closes.insert_column(0, dates).write_csv(float_precision=4).encode()


def measure_reports():
    """Print the time and the memory of default reports through HTTP. Return missed targets."""
    print_header("Assets", "Report", "The worker's peak memory")
    durations = []
    with deploy_temporary_service("server") as service:
        service.http.post("/v1/imports", content=simulate_price_file(ASSET_COUNTS[-1]))
        for asset_count in ASSET_COUNTS:
            holdings = [
                {"ticker": f"S{index}", "weight": 1 / asset_count} for index in range(asset_count)
            ]
            start_time = time.perf_counter()
            service.run_job("risk-report", {"holdings": holdings})
            durations.append(time.perf_counter() - start_time)
            megabytes = max(
                read_memory_megabytes(process, "VmHWM")
                for process in service.get_process_tree("worker")
            )
            print_row(asset_count, f"{durations[-1]:.2f} s", f"{megabytes:.0f} MB")
    missed_targets = ["memory of a risk report"] if megabytes > MAX_MEGABYTES else []
    if durations[-1] > MAX_TENFOLD_COST_RATIO * durations[-2]:
        missed_targets.append("ten times the assets")
    return missed_targets


def run_benchmark():
    """Print the tables, and return missed targets."""
    return print_comparisons(compare_with_multiarch()) + measure_reports()
