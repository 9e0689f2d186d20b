# Lending NumPy arrays to C.

cdef int REAL = cnp.NPY_FLOAT32 if sizeof(real) == 4 else cnp.NPY_FLOAT64


cdef void *address(cnp.ndarray array, int kind) except NULL:
    """The memory of an array that C will use as it stands."""
    if cnp.PyArray_TYPE(array) != kind or not cnp.PyArray_ISCARRAY_RO(array):
        raise TypeError(f"a kernel cannot use this {array.dtype} array in place")
    return cnp.PyArray_DATA(array)


cdef cnp.ndarray lined_zeros(int64_t rows, int64_t columns, int64_t unit=1):
    """Rows that are padded to a multiple of `unit`, of which the first starts on a cache line."""
    cdef int64_t side = sgmc_round_up(columns, unit)
    cdef cnp.ndarray space = np.zeros(rows * side + 16, f"f{sizeof(real)}")
    cdef int64_t skip = (64 - <size_t>cnp.PyArray_DATA(space) % 64) // sizeof(real)
    return space[skip : skip + rows * side].reshape(rows, side)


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

    cdef sgmc_matrix matrix(self, values):
        if values is None:
            return sgmc_matrix(NULL, 0, 0, False)
        rows, columns = values.shape
        if max(rows, columns) <= 64:
            return sgmc_matrix(self.reals(values), rows, columns, False)
        whole, rest = divmod(columns, SGMC_STRIP)
        strips = lined_zeros((whole + 1) * rows, SGMC_STRIP).reshape(whole + 1, rows, SGMC_STRIP)
        strips[:whole] = values[:, : columns - rest].reshape(rows, whole, SGMC_STRIP).swapaxes(0, 1)
        strips[whole, :, :rest] = values[:, columns - rest :]
        return sgmc_matrix(self.reals(strips), rows, columns, True)

    cdef sgmc_linear linear(self, linear_map):
        cdef sgmc_linear out
        memset(&out, 0, sizeof(out))
        if linear_map is not None:
            out.dim, out.diagonal = linear_map.dim, self.reals(linear_map.diagonal)
            out.left, out.right = self.matrix(linear_map.left), self.matrix(linear_map.right)
            out.hub = <const int64_t *>self.hold(linear_map.hub, cnp.NPY_INT64)
            out.from_hub = self.matrix(linear_map.from_hub)
            out.to_hub = self.matrix(None if linear_map.to_hub is None else linear_map.to_hub.T)
        return out

    cdef sgmc_linear symmetric(self, linear_map):
        """A large dense one is packed, and then serves tiles of one lane only."""
        cdef sgmc_linear out = self.linear(None)
        if not (linear_map and linear_map.is_dense and linear_map.entries * sizeof(real) > 2**15):
            return self.linear(linear_map)
        out.dim, out.diagonal = linear_map.dim, self.reals(linear_map.diagonal)
        out.packed = <void *>self.reals(lined_zeros(1, sgmc_packed_size(out.dim)))
        right = np.ascontiguousarray(linear_map.right, f"f{sizeof(real)}")
        sgmc_pack_symmetric(<real *>out.packed, <real *>address(right, REAL), out.dim)
        return out
