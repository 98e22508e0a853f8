"""A package for each chapter.

It holds the prose (text.md), the PyTorch example, the kernel, the practice with a solution, and recorded.json. Its
`run` is recorded under each of its `SETTINGS`, of which the reader predicts the first. `practice` says how to grade.
"""
