"""The loops as CUDA kernels, run through CuPy. The kernels are in src_c/cuda."""

from .backend import CudaBackend

__all__ = ["CudaBackend"]
