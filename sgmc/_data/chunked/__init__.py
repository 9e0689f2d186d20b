"""Arrays too large to load: memory maps, and HDF5, Zarr and Dask arrays."""

from .array import Chunked, is_large, load, wrap
from .passes import add, ahead, fold

__all__ = ["Chunked", "add", "ahead", "fold", "is_large", "load", "wrap"]
