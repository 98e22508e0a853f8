"""Checks and times the kernels of one op: our rungs, the user's, and the vendor libraries."""
