"""Reads and writes tables: CSV, TSV, JSON Lines, Parquet, xlsx and corpus formats."""
