"""Paths and object stores: one client, its credentials and its retries."""
