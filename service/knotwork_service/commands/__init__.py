"""What `knotwork fit`, `predict`, `evaluate`, `table` and `cross-validate` do. None needs a server."""
