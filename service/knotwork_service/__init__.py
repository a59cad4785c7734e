"""The HTTP service, command line and client around the knotwork engine."""
