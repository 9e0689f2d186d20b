"""The loops as CUDA kernels, run through CuPy. The kernels are in src_c/cuda."""
