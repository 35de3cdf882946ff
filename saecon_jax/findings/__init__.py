"""Summaries of mined tables, and their report. This package runs no model and imports no JAX."""
