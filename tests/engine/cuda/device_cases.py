"""The forms in which a caller's arrays may be on a GPU."""

import pytest


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def put(gpu, library, array):
    moved = gpu.asarray(array)
    return moved if library == "cupy" else Foreign(moved)


each_library = pytest.mark.parametrize("library", ["cupy", "foreign"])
