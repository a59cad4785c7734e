"""What `knotwork fit`, `predict` and `cross-validate` do. None needs a server."""
