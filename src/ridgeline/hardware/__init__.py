"""Ceilings: measured on this machine."""
