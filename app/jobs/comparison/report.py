"""The report of a comparison."""

from volvane.app.jobs.comparison.schemas import (
    CONFIDENCE_SET_LEVEL,
    ComparisonResult,
    HeldOutScore,
)
from volvane.app.web.formatting import (
    MISSING,
    Report,
    ReportSection,
    ReportTable,
    SummaryMetric,
    format_decimal,
    format_estimate,
    format_p_value,
)

_CRITERIA = {
    "bic": "fits these returns best, by BIC",
    "aic": "fits these returns best, by AIC",
    "log_likelihood": "fits these returns best, by log-likelihood",
    "held_out": "predicted the held-out returns best",
    None: "ranks first on these returns",
}


def build_comparison_report(result: ComparisonResult) -> Report:
    """Report the best model, each model's distance from it, and the held-out tests."""
    table = ReportTable(
        title="Models, best first",
        header=("Model", "Parameters", "Log-likelihood", "AIC gap", "BIC gap", "Held-out gap"),
        rows=[
            (
                score.label,
                str(score.free_parameters),
                *map(format_decimal, (score.log_likelihood, score.delta_aic, score.delta_bic)),
                format_estimate(
                    score.held_out.behind_best if score.held_out else None, format_decimal
                ),
            )
            for score in result.models
        ],
        note="A gap is the distance behind the best.",
    )
    metrics = [
        SummaryMetric("Best model", result.models[0].label),
        SummaryMetric(
            "Returns", f"{result.observations:,}", f"{result.held_out_observations:,} held out"
        ),
    ]
    held_out = {score.label: score.held_out for score in result.models if score.held_out}
    held_out = dict(sorted(held_out.items(), key=lambda entry: entry[1].behind_best.estimate))
    return Report(
        headline=f"The model {result.models[0].label} {_CRITERIA[result.rank_by]}.",
        reason=_describe_held_out_scores(held_out) if len(held_out) > 1 else "",
        metrics=metrics,
        tables=[table],
        sections=[_build_held_out_section(held_out, result.refit_bars)] if held_out else [],
    )


def _describe_held_out_scores(scores: dict[str, HeldOutScore]) -> str:
    """Name the first of `scores`, which is the best, and the others in the confidence set."""
    best_label, *other_labels = scores
    description = f"On the held-out returns, {best_label} scored highest"
    if scores[best_label].in_confidence_set is None:
        return f"{description}."
    tied_labels = [label for label in other_labels if scores[label].in_confidence_set]
    if not tied_labels:
        return f"{description}, and its lead over every other model is beyond chance."
    return f"{description}, but chance can explain its lead over {', '.join(tied_labels)}."


def _build_held_out_section(scores: dict[str, HeldOutScore], refit_bars: int) -> ReportSection:
    refits = f"refitted every {refit_bars:,} bars" if refit_bars else "fitted once"
    text = f"Each prediction used only the returns before it. Each model was {refits}."
    table = ReportTable(
        title="Held-out tests",
        header=(
            "Model",
            "Diebold-Mariano p",
            "Confidence set's p",
            "Breaches, 99%",
            "Expected",
            "Kupiec's p",
        ),
        rows=[_format_held_out_score(label, score) for label, score in scores.items()],
        note="The model confidence set holds those with a p-value of "
        f"{1 - CONFIDENCE_SET_LEVEL:.2f} or more.",
    )
    return ReportSection(
        title="Held-out returns", text=text, tables=[table], charts=["held_out", "breaches"]
    )


def _format_held_out_score(label: str, score: HeldOutScore) -> tuple[str, ...]:
    coverage = score.value_at_risk[-1]
    return (
        label,
        format_p_value(score.diebold_mariano.p_value) if score.diebold_mariano else MISSING,
        format_p_value(score.confidence_set_p_value),
        f"{coverage.breaches:,}",
        f"{coverage.expected:,.1f}",
        format_p_value(coverage.kupiec.p_value),
    )
