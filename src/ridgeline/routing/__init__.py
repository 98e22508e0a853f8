"""Learns which backend is fastest for which sizes, from anyone's timings. Free of torch."""
