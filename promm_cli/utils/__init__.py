"""Errors, files, threads, progress reporting and the cache."""
