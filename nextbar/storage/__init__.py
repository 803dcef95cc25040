"""Where a workspace keeps things: in a folder, or in PostgreSQL and at an fsspec URL.

`records` holds small documents, such as studies and tries, and `blobs` holds large files, such as snapshots.
`database` is the PostgreSQL connection with its locks.
"""
