"""This package turns a table's columns into numbers, dates, ids, labels and features."""
