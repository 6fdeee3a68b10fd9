"""The dashboard and the charts."""
