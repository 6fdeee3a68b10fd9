"""Batches: one job type over many tickers. `worker/batch_runner.py` submits their jobs."""
