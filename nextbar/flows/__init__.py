"""Prefect flows. Their names and parameters are public; the rest is internal."""
