"""Threads, buffers, compiling, hashing and the machine's limits. Nothing here knows of videos."""
