"""Devices, process settings, caches, downloads and Ray. Nothing here knows about text."""
