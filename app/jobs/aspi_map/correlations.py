"""Checking that the models of a map's assets can have the correlations that it asks for."""

import numpy as np

from volvane.app.jobs.aspi_map.parameter_grid import ParameterGrid
from volvane.core.errors import Notice
from volvane.core.numerics.execution_context import ExecutionContext
from volvane.core.simulation.correlated_paths import CorrelatedGenerator
from volvane.core.simulation.correlation_matching import predict_correlations


def check_corner_correlations(grid: ParameterGrid, context: ExecutionContext) -> list[Notice]:
    """Warn of the first corner of `grid` whose pilot simulation misses its correlations."""
    generators = {
        id(cell.path_generator): cell.path_generator for cell in grid.build_corner_cells()
    }
    for generator in generators.values():
        context.raise_if_stopped()
        if not isinstance(generator, CorrelatedGenerator):
            continue
        target = generator.correlation
        if np.array_equal(target, np.eye(len(target))):
            continue
        reached = predict_correlations(generator.generators, target, generator.step_count)
        if warnings := grid.assets.check_correlations(reached, target):
            return warnings
    return []
