"""`python -m volvane` is the `volvane` command."""

from volvane.cli import cli

cli(prog_name="volvane")
