"""What can be said about fitted models: tests, effects and diagnostics."""
