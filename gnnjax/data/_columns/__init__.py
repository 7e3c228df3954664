"""From a table's columns to numbers, dates, ids, labels and features."""
