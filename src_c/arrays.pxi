# Lending NumPy arrays to C.

cdef int REAL = cnp.NPY_FLOAT32 if sizeof(real) == 4 else cnp.NPY_FLOAT64


cdef void *address(cnp.ndarray array, int kind) except NULL:
    """The memory of an array that C will use as it stands."""
    if cnp.PyArray_TYPE(array) != kind or not cnp.PyArray_ISCARRAY_RO(array):
        raise TypeError(f"a kernel cannot use this {array.dtype} array in place")
    return cnp.PyArray_DATA(array)


cdef class Holder:
    """Keeps alive the arrays that a C struct points into."""

    cdef list held

    def __cinit__(self):
        self.held = []

    cdef const void *hold(self, values, int kind) except? NULL:
        if values is None:
            return NULL
        array = cnp.PyArray_FROMANY(
            values, kind, 0, 0, cnp.NPY_ARRAY_CARRAY_RO | cnp.NPY_ARRAY_FORCECAST
        )
        self.held.append(array)
        return address(array, kind)

    cdef const real *reals(self, values) except? NULL:
        return <const real *>self.hold(values, REAL)

    cdef sgmc_linear linear(self, linear_map):
        cdef sgmc_linear out
        memset(&out, 0, sizeof(out))
        if linear_map is not None:
            out.dim = linear_map.dim
            out.rank = 0 if linear_map.right is None else len(linear_map.right)
            out.diagonal = self.reals(linear_map.diagonal)
            out.left = self.reals(linear_map.left)
            out.right = self.reals(linear_map.right)
        return out

    cdef sgmc_linear symmetric(self, linear_map):
        cdef sgmc_linear out = self.linear(linear_map)
        if out.right and not out.left and out.dim * out.dim * sizeof(real) > 2**15:
            space = np.empty(sgmc_packed_size(out.dim) * sizeof(real) + 64, np.uint8)
            out.packed = <void *>sgmc_round_up(<int64_t>self.hold(space, cnp.NPY_UINT8), 64)
            sgmc_pack_symmetric(<real *>out.packed, out.right, out.dim)
        return out
