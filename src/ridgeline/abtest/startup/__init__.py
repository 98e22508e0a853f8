"""This folder goes on each side's PYTHONPATH, so it holds nothing else."""
