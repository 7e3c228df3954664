"""From a file or a frame to a table. Nothing here knows what a column is for."""
