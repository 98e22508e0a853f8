"""A fingerprint of results, to tell whether two runs agree in every bit."""

import hashlib


def digest(tensors):
    sha = hashlib.sha256()
    for tensor in tensors:
        sha.update(tensor.detach().contiguous().numpy().tobytes())
    return sha.hexdigest()
