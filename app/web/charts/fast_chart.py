"""A faster Altair chart. Importing this module imports Altair, so do it lazily."""

from typing import Any, Self

import altair as alt


class FastChart(alt.Chart):
    """An `alt.Chart` with the same specification, which avoids Altair's two slowest steps."""

    def __deepcopy__(self, _memo: object) -> Self:
        """Share the mark and the channels, which nothing mutates.

        Altair deep-copies a chart several times for each layer or concatenation that contains it.
        """
        return self.copy(deep=["encoding"])

    def encode(self, *channels: Any, **named_channels: Any) -> Self:
        """Build the channel of each shorthand, for which Altair would hash its whole schema."""
        for name, channel in named_channels.items():
            if isinstance(channel, str):
                named_channels[name] = getattr(alt, name[0].upper() + name[1:])(channel)
        return super().encode(*channels, **named_channels)
