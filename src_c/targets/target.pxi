cdef class Target(Holder):
    """Owns an sgmc_target."""

    cdef sgmc_target c
    cdef readonly object error   # what made `evaluate` fail

    def __cinit__(self):
        self.c.version = SGMC_TARGET_VERSION
        self.c.max_lanes = 1

    @property
    def max_lanes(self):
        return self.c.max_lanes
