import numpy as np
import pytest

from tests.support.samples import BATES
from volvane.core.models import MODELS
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.numerics.map_reduce import compute_chunks
from volvane.core.simulation.simulator import TimeGrid
from volvane.core.trading.aspi import AspiMap
from volvane.core.trading.cell_trading import Cell
from volvane.core.trading.ledger_types import FULLY_INVESTED
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.macd import Macd


@pytest.mark.parametrize("cell_count", [2, 130, 250])
def test_cell_order_is_independent_of_chunking(cell_count):
    time_grid = TimeGrid(step_count=60, dt=1 / 252, scheme="qe")
    drifts = np.random.default_rng(0).uniform(-1, 1, cell_count)
    simulator = MODELS["bates"].simulator
    cells = [
        Cell(simulator.build_path_generator(BATES | {"mu": mu}, time_grid), Macd(), Portfolio())
        for mu in drifts
    ]
    aspi_map = AspiMap(
        get_cell=cells.__getitem__,
        cell_count=cell_count,
        time_grid=time_grid,
        asset_count=1,
        path_count=1100,
        seed=0,
    )
    chunks = range(aspi_map.chunk_count)
    with ExecutionContext(thread_count=3) as context:
        partial_result = compute_chunks(aspi_map.build_chunk_function(context), chunks, context)
    growth = aspi_map.summarize_cells(partial_result).growth
    # The cells share their shocks, so buy-and-hold growth is the drift plus a common constant.
    assert np.ptp(growth[:, FULLY_INVESTED] - drifts) < 1e-9
