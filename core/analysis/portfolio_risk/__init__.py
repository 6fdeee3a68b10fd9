"""The joint model of many assets, and the risk of a portfolio under it."""
