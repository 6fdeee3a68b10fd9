"""Loading an ASPI map's model and marks, and estimating its cost."""

from dataclasses import dataclass

from volvane.app.db.database import Database
from volvane.app.db.jobs import JobSubmission, OutputSizeEstimate
from volvane.app.jobs.aspi_map.marks import build_mark, collect_mark_warnings
from volvane.app.jobs.aspi_map.parameter_grid import ParameterGrid
from volvane.app.jobs.aspi_map.schemas import AspiMapRequest, Mark
from volvane.app.jobs.asset_resolution import resolve_assets
from volvane.app.jobs.base import validate_limit
from volvane.app.jobs.calibration.stored import load_calibration
from volvane.app.jobs.model_resolution import load_fitted_series
from volvane.app.prices.cash import load_latest_cash_rate
from volvane.core.errors import InputError, Notice
from volvane.core.trading.backtest import validate_history_length

_MAX_CELLS = 10_201  # 101 by 101
_MAX_TOTAL_PATHS = 25_000_000
_OUTPUT_BYTES_PER_CELL = 500


@dataclass(frozen=True, kw_only=True)
class AspiMapInputs:
    """What a map runs on.

    Attributes:
        request: The request, with its `cash_rate` resolved.
        grid: Its cells.
        warnings: Those of the marks, and the reason if the default cash ticker was not used.
        marks: The calibrations of `request.marks`, then its own, located on the axes.
        mark_errors: The errors of those that could not be loaded or located. They reject a
            submission, but a calibration that is deleted afterwards gives only a warning.
    """

    request: AspiMapRequest
    grid: ParameterGrid
    warnings: list[Notice]
    marks: list[Mark]
    mark_errors: list[InputError]


def load_aspi_map_inputs(database: Database, request: AspiMapRequest) -> AspiMapInputs:
    """Resolve the model of `request`, and load the calibrations that it marks."""
    preferred_scheme = "euler" if request.preset else None
    portfolio = request.portfolio
    cash_request, cash_rate, warnings = load_latest_cash_rate(
        database, portfolio.cash_rate, "portfolio.cash_rate"
    )
    request = request.model_copy(
        update={"portfolio": portfolio.model_copy(update={"cash_rate": cash_request})}
    )
    grid = ParameterGrid(
        axes=request.axes,
        assets=resolve_assets(database, request, preferred_scheme),
        strategy=request.strategy,
        portfolio=portfolio.model_copy(update={"cash_rate": cash_rate}),
        path_count=request.paths,
        seed=request.seed,
    )
    marks = []
    mark_errors = []
    own_calibrations = {request.calibration} - {None, *request.marks}
    for index, job_id in enumerate([*request.marks, *own_calibrations]):
        try:
            mark, mark_warnings = _load_mark(database, grid, str(job_id), f"marks.{index}")
        except InputError as error:
            if index < len(request.marks):
                mark_errors.append(error)
        else:
            marks.append(mark)
            warnings += mark_warnings
    return AspiMapInputs(
        request=request, grid=grid, warnings=warnings, marks=marks, mark_errors=mark_errors
    )


def estimate_aspi_map_cost(inputs: AspiMapInputs) -> JobSubmission:
    """Validate `inputs`, and return the resolved request with its cost."""
    request = inputs.request
    assets = inputs.grid.assets
    cell_count = inputs.grid.aspi_map.cell_count
    total_path_count = cell_count * request.paths
    bar_count = request.steps * assets.count
    validate_limit(cell_count, limit=_MAX_CELLS, quantity="The number of cells", field="x")
    validate_limit(
        total_path_count,
        limit=_MAX_TOTAL_PATHS,
        quantity="The number of paths over all cells",
        field="paths",
    )
    cells = inputs.grid.build_boundary_cells()
    validate_history_length(
        max(cell.strategy.warm_up_bars for cell in cells), request.steps + 1, "steps"
    )
    universe = inputs.grid.aspi_map.build_universe(cells[0].portfolio)
    for cell in cells:
        cell.strategy.validate_universe(universe, "strategy")
        cell.portfolio.validate_cash_rate(request.steps * assets.time_grid.dt)
    if inputs.mark_errors:
        raise inputs.mark_errors[0]
    relative_cost = sum(cell.path_generator.relative_cost for cell in cells) / len(cells)
    fitting_seconds = assets.count * max(
        cell.strategy.estimate_fit_seconds(request.steps) for cell in cells
    )
    return JobSubmission(
        request=assets.resolve_defaults(request),
        cpu_seconds=total_path_count
        * (bar_count * (1.5e-9 + 1e-9 * relative_cost) + fitting_seconds),
        warnings=assets.warnings + inputs.warnings,
        ticker=assets.ticker,
        model=assets.model_name,
        chunk_count=inputs.grid.aspi_map.chunk_count,
        output_size=OutputSizeEstimate(_OUTPUT_BYTES_PER_CELL * cell_count, "x"),
    )


def _load_mark(
    database: Database, grid: ParameterGrid, job_id: str, field: str
) -> tuple[Mark, list[Notice]]:
    """Return the mark of calibration `job_id` with its warnings, or raise for `field`."""
    calibration = load_calibration(database, job_id, field)
    fit = calibration.result
    model = grid.assets.models[0]
    series = load_fitted_series(database, calibration)
    mark = build_mark(fit, series, model, grid.axes, job_id=job_id, ticker=calibration.ticker)
    if not (mark.x or mark.y):
        raise InputError(
            f"The calibration, of {fit.model}, has no parameter that is an axis of this map of "
            f"{model.name}.",
            field=field,
        )
    return mark, collect_mark_warnings(mark, fit, model, grid.axes)
