"""Risk reports: how much a portfolio can lose, and because of which holdings."""
