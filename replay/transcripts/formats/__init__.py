"""One module for each kind of log. Its `claims` knows a row as its own, and its `read` gives what the row holds."""
