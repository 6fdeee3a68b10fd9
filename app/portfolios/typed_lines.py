"""Holdings that are typed as one name and one size a line, such as `SPY 0,6` or `SPY: 60 %`."""

import re

_MAX_BYTES = 2**18
_HEADER = re.compile(rb"([A-Za-z]+) +([A-Za-z %]+)")
_HOLDING = re.compile(rb"([\w^][\w^=.&/+-]{0,39}?)(?: *[:=] *| +)([-+(]?[0-9.,]+ ?%?\)?)")


def separate_typed_lines(body: bytes) -> bytes:
    """Return `body` with a tab between the two parts of each line, if all lines are typed so."""
    if len(body) > _MAX_BYTES:
        return body
    lines = []
    has_started = False
    for line in map(bytes.strip, body.splitlines()):
        match = _HOLDING.fullmatch(line) or (not has_started and _HEADER.fullmatch(line))
        if line and not match:
            return body
        has_started = has_started or bool(line)
        lines.append(b"\t".join(match.groups()) if match else line)  # keeps the line numbers
    return b"\n".join(lines)
