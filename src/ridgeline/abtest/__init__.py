"""`diff` on live code: two versions of a step, each in processes of its own, take turns."""
