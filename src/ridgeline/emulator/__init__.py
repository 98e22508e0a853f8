"""Real CUDA without a GPU: NVRTC compiles it, and an interpreter runs the PTX warp by warp."""
