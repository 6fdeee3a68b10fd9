"""Mapping between the axes of an ASPI map and the flat list of its cells."""

import itertools
import math
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
from pydantic import ValidationError

from volvane.app.errors import get_first_error_message
from volvane.app.jobs.aspi_map.schemas import Axis
from volvane.app.jobs.asset_resolution import ResolvedAssets
from volvane.app.jobs.model_resolution import ResolvedModel
from volvane.app.schemas.model_selection import MAX_INITIAL_VOLATILITY
from volvane.core.base_model import Record
from volvane.core.errors import InputError
from volvane.core.models import MODELS
from volvane.core.numerics.arrays import FloatArray
from volvane.core.simulation.simulator import PathGenerator
from volvane.core.trading.aspi import AspiMap
from volvane.core.trading.cell_trading import Cell
from volvane.core.trading.portfolio import Portfolio
from volvane.core.trading.strategies.base import Strategy

type Overrides = tuple[tuple[str, float], ...]
"""Parameter names with the values of one cell, in a hashable form."""

# What an axis can vary, in descending order of the cost of changing it.
_MODEL, _STRATEGY, _PORTFOLIO = range(3)
_MAX_CACHED_ASSET_GENERATORS = 20_000


class ParameterGrid:
    """The cells of a map, ordered so that consecutive cells share the most expensive work.

    Attributes:
        axes: The axis `x`, and `y` if there is one.
        assets: The assets, whose parameters the axes override.
        aspi_map: The computation in `core`.
    """

    def __init__(
        self,
        *,
        axes: dict[str, Axis],
        assets: ResolvedAssets,
        strategy: Strategy,
        portfolio: Portfolio,
        path_count: int,
        seed: int,
    ) -> None:
        self.axes = axes
        axis_names = {axis.parameter for axis in axes.values()}
        models = [_expose_varied_parameters(model, axis_names) for model in assets.models]
        self.assets = replace(assets, models=models)
        model_names = set.intersection(*map(_list_parameter_names, assets.models))
        model_names |= {"initial_volatility"} | ({"correlation"} if assets.count > 1 else set())
        self._targets = (
            dict.fromkeys(sorted(model_names), _MODEL)
            | dict.fromkeys(type(strategy).model_fields, _STRATEGY)
            | dict.fromkeys(type(portfolio).model_fields, _PORTFOLIO)
        )
        self._validate_axes()
        # Outer axis first. The sort is stable, so y is outer unless x is more expensive to change.
        y_then_x = [axes[name] for name in ("y", "x") if name in axes]
        self._loop_axes = sorted(y_then_x, key=self._get_reuse_sort_key)
        self._is_transposed = "y" in axes and self._loop_axes[0] is axes["x"]
        self._get_path_generator = lru_cache(_MAX_CACHED_ASSET_GENERATORS // assets.count)(
            self._build_path_generator
        )
        self._get_strategy = cache(partial(_apply_overrides, strategy))
        self._get_portfolio = cache(partial(_apply_overrides, portfolio))
        self.aspi_map = AspiMap(
            get_cell=self.get_cell,
            cell_count=math.prod(len(axis.values) for axis in self._loop_axes),
            time_grid=assets.time_grid,
            asset_count=assets.count,
            path_count=path_count,
            seed=seed,
        )

    def get_cell(self, cell_index: int) -> Cell:
        """Return a cell. Cells with equal model parameters share one path generator object."""
        value_indices = divmod(cell_index, len(self._loop_axes[-1].values))[-len(self._loop_axes) :]
        overrides: list[Overrides] = [(), (), ()]
        for axis, value_index in zip(self._loop_axes, value_indices, strict=True):
            overrides[self._targets[axis.parameter]] += (
                (axis.parameter, axis.values[value_index]),
            )
        strategy = self._get_strategy(overrides[_STRATEGY])
        if len(self.assets.models) == 1:
            true_parameters = self.assets.models[0].parameters | dict(overrides[_MODEL])
            strategy = strategy.bind_true_parameters(true_parameters)
        return Cell(
            path_generator=self._get_path_generator(overrides[_MODEL]),
            strategy=strategy,
            portfolio=self._get_portfolio(overrides[_PORTFOLIO]),
        )

    def build_corner_cells(self) -> list[Cell]:
        """Return the cells at which each axis has its minimum or its maximum."""
        values = [np.array(axis.values) for axis in self._loop_axes]
        extremes = [
            (int(axis_values.argmin()), int(axis_values.argmax())) for axis_values in values
        ]
        return [*map(self._get_cell_at, itertools.product(*extremes))]

    def build_boundary_cells(self) -> list[Cell]:
        """Return the corners, the first row and the first column. If those are valid, all are."""
        shape = [len(axis.values) for axis in self._loop_axes]
        coordinates = [(index, 0)[: len(shape)] for index in range(shape[0])]
        coordinates += [(0, index)[-len(shape) :] for index in range(shape[-1])]
        return [*self.build_corner_cells(), *map(self._get_cell_at, coordinates)]

    def reshape_to_axes(self, cell_values: FloatArray) -> FloatArray:
        """Reshape `cell_values`, of shape (cell_count,), to be indexed [y][x]."""
        rows = cell_values.reshape(-1, len(self._loop_axes[-1].values))
        return rows.T if self._is_transposed else rows

    def _get_cell_at(self, value_indices: tuple[int, ...]) -> Cell:
        shape = [len(axis.values) for axis in self._loop_axes]
        return self.get_cell(int(np.ravel_multi_index(value_indices, shape)))

    def _validate_axes(self) -> None:
        for field, axis in self.axes.items():
            if axis.parameter not in self._targets:
                names = ", ".join(name for name in self._targets if name != "name")
                raise InputError(f"An axis can be any of {names}.", field=f"{field}.parameter")
        axis_names = {axis.parameter for axis in self.axes.values()}
        if len(axis_names) < len(self.axes):
            raise InputError("The two axes need different parameters.", field="y.parameter")
        first_model = self.assets.models[0]
        if "initial_volatility" in axis_names or first_model.projection.initial_volatility:
            for name in axis_names & _list_parameter_names(first_model):
                if not MODELS[first_model.name].is_parameter(name):
                    raise InputError(
                        f"initial_volatility would replace {name}.", field="initial_volatility"
                    )

    def _get_reuse_sort_key(self, axis: Axis) -> tuple[bool, int, bool]:
        model = self.assets.models[0]
        cache_key_parameters = model.simulator.cache_key_parameters
        new_path_parameters = ("correlation", "initial_volatility", *cache_key_parameters)
        is_drift = axis.parameter == MODELS[model.name].drift_parameter
        return axis.parameter not in new_path_parameters, self._targets[axis.parameter], is_drift

    def _build_path_generator(self, overrides: Overrides) -> PathGenerator:
        assets = self.assets
        values = dict(overrides)
        correlation = values.pop("correlation", None)
        generators = [_build_asset_generator(model, values) for model in assets.models]
        if len(generators) == 1 and correlation is None and assets.correlation is None:
            return generators[0]  # independent assets, which the model draws fastest by itself
        return assets.combine_generators(generators, correlation)


def _list_parameter_names(model: ResolvedModel) -> set[str]:
    """Return the names that an axis can vary in `model`. Lags are not fields of its schema."""
    return {*model.simulator.parameter_schema.model_fields, *model.parameters}


def _expose_varied_parameters(model: ResolvedModel, axis_names: set[str]) -> ResolvedModel:
    """Return `model` without the moving mean or the realised drift that would override an axis."""
    if axis_names & _list_parameter_names(model):
        model = replace(model, moving_mean=None)
    if MODELS[model.name].drift_parameter in axis_names:
        projection = model.projection._replace(drift_shift=0, drift_sd=0)
        model = replace(model, projection=projection, drift=None)
    return model


def _build_asset_generator(model: ResolvedModel, overrides: dict[str, float]) -> PathGenerator:
    overrides = dict(overrides)
    if (volatility := overrides.pop("initial_volatility", None)) is not None:
        if not 0 < volatility <= MAX_INITIAL_VOLATILITY:
            raise InputError(
                f"initial_volatility must be above 0 and at most {MAX_INITIAL_VOLATILITY}, and an "
                f"axis has {volatility:g}."
            )
        model = replace(model, projection=model.projection._replace(initial_volatility=volatility))
    parameters = model.simulator.parameter_schema.model_construct(None, **model.parameters)
    values = _apply_overrides(parameters, tuple(overrides.items())).model_dump(exclude_none=True)
    return model.build_path_generator(values)


def _apply_overrides[Schema: Record](record: Schema, overrides: Overrides) -> Schema:
    """Return a validated copy of `record` with `overrides`, or raise `InputError`."""
    # Integer fields are strict, so whole floats are converted.
    values = {name: int(value) if value == int(value) else value for name, value in overrides}
    try:
        return record.model_validate(record.model_dump() | values)
    except ValidationError as error:
        cell = " and ".join(f"{name} {value}" for name, value in overrides)
        raise InputError(
            f"The cell with {cell} is not valid: {get_first_error_message(error)}."
        ) from error
