"""LIBERO's suites of tasks."""
