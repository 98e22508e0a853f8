"""Hands a model back with each layer on the backend that is fastest for its shape on this machine."""
