"""Graphs from tables. It imports pyarrow, so it is itself imported only when needed."""
