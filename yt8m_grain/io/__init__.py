"""Paths, buckets, tables, buffers, threads and compiled code. Nothing here knows of videos."""
