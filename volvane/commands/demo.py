"""`volvane serve --demo`: store simulated tickers and a portfolio, and fill the watchlist."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from volvane import Client, Job, VolvaneError
from volvane.app.web.formatting import Report
from volvane.client.connection import Json
from volvane.commands.output import create_console, print_report, print_warnings
from volvane.demo import (
    EXAMPLE_PORTFOLIO,
    EXAMPLE_PORTFOLIO_NAME,
    EXAMPLE_RISK_REPORT,
    SHOCKED_SYMBOL,
    simulate_example_prices,
)

_REPORTED_SYMBOL = "SIMULATED-INDEX"


def run_demo(url: str) -> None:
    """Run the demo against the service at `url`, and print one ticker's verdict."""
    console = create_console()
    console.print(f"Preparing the examples, which appear at {url} as they finish.")
    console.print("The first start also compiles the kernels.")
    try:
        with Client(url, progress=False) as client:
            symbols = _store_missing_tickers(client)
            console.print(f"Loaded {', '.join(symbols)}: simulated prices, not real ones.")
            risk_jobs = _submit_risk_jobs(client, symbols)
            _print_verdict(client)
            console.print("\nJudging the other tickers.")
            verdict_jobs = _submit_batch(client, "recommendation", symbols, _needs_verdict)
            for job in risk_jobs + verdict_jobs:
                print_warnings(job.wait().warnings)
    except VolvaneError as error:
        console.print(f"The demo failed: {error}")
    console.print(f"\nThe dashboard is at {url}. Ctrl-C stops it.")


def _store_missing_tickers(client: Client) -> list[str]:
    """Store the example tickers that an earlier start has not, and return all their symbols."""
    last_dates = {entry["symbol"]: entry["last_date"] for entry in client.watchlist()}
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    last_date = date.fromisoformat(last_dates.get(_REPORTED_SYMBOL, str(yesterday)))
    prices_by_symbol = simulate_example_prices(last_date)
    for symbol, prices in prices_by_symbol.items():
        if symbol not in last_dates and symbol != SHOCKED_SYMBOL:
            client.upload(symbol, prices)
    if SHOCKED_SYMBOL not in last_dates:
        prices = prices_by_symbol[SHOCKED_SYMBOL]
        client.upload(SHOCKED_SYMBOL, {name: values[:-1] for name, values in prices.items()})
        client.forecast(SHOCKED_SYMBOL)  # as of the day before the shock
        client.upload(SHOCKED_SYMBOL, prices)
    return list(prices_by_symbol)


def _submit_risk_jobs(client: Client, symbols: list[str]) -> list[Job]:
    """Start the forecasts of `symbols` and the portfolio's risk report, where they are missing."""
    jobs = _submit_batch(client, "forecast", symbols, _needs_forecast)
    portfolios = {portfolio["name"]: portfolio for portfolio in client.portfolios}
    portfolio = portfolios.get(EXAMPLE_PORTFOLIO_NAME) or client.portfolios.store(
        EXAMPLE_PORTFOLIO_NAME, **EXAMPLE_PORTFOLIO
    )
    if portfolio["report"] is None:
        jobs.append(client.submit("risk-reports", EXAMPLE_RISK_REPORT))
    return jobs


def _print_verdict(client: Client) -> None:
    entry = next(entry for entry in client.watchlist() if entry["symbol"] == _REPORTED_SYMBOL)
    if _needs_verdict(entry):
        job = client.recommend(_REPORTED_SYMBOL)
    else:
        job = client.job(entry["recommendation"]["job"])
    report = Report.from_json(job.report())
    create_console().print(f"\nIs {_REPORTED_SYMBOL} worth trading?\n")
    print_report(replace(report, tables=report.tables[:1], sections=()))


def _submit_batch(
    client: Client, kind: str, symbols: list[str], needs_job: Callable[[Json], bool]
) -> list[Job]:
    """Start a batch of `kind` on those of `symbols` whose watchlist entry `needs_job`, if any."""
    entries = [entry for entry in client.watchlist() if entry["symbol"] in symbols]
    tickers = [entry["symbol"] for entry in entries if needs_job(entry)]
    return [client.submit("batches", {"kind": kind, "tickers": tickers})] if tickers else []


def _needs_forecast(entry: Json) -> bool:
    return entry["forecast"] is None or entry["is_forecast_stale"]


def _needs_verdict(entry: Json) -> bool:
    recommendation = entry["recommendation"]
    return (
        recommendation is None
        or entry["is_verdict_stale"]
        or recommendation["verdict_rule"] != "alpha"
    )
