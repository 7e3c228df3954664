"""This package turns a file or a frame into a `Table`. It never knows what a column is for.

sources       tells which format a file has, and calls its reader. Start here.
table         the `Table` that every reader returns, and how names and cells are compared
text          from bytes to UTF-8
records       from UTF-8 to rows of cells: the separator, quotes and comments
header        which of the first rows are titles, the header and data
delimited     CSV and the like, from those two, with `arrow_csv` as its fast path
columnar, workbook, json_rows, networkx_edges, konect, matrix_market    one format each
graph_files   GraphML, GEXF, GML and Pajek, which hold a table of nodes too
unsupported, ogb    formats that are not read, but are named in an error
"""
