"""The watchlist: the standing results and the current state of every ticker."""
