"""Forms that are derived from request schemas, and rendered on the server.

The browser holds nothing but the text of the controls, and sends all of it after each change.
One pass over the schema then builds both the controls and the request, so a value cannot be
in the request without a control that shows it. The request is resolved as a submission would
be, which gives the defaults and the errors to show.
"""
