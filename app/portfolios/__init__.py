"""Stored portfolios: holdings, risk limits, files of holdings, routes and pages."""
