cdef class Target(Holder):
    """Owns an sgmc_target."""

    cdef sgmc_target c
    cdef sgmc_follower follow    # NULL unless it can run the loops of trajectory.h
    cdef readonly object error   # what made `evaluate` fail

    can_leave_out_prior = False
    copies_rows = False
    # Whether it takes its lanes one at a time, so that a tile of several chains saves it nothing.
    pointwise = False

    def __cinit__(self):
        self.c = sgmc_new_target(0, NULL, NULL)

    def lanes(self, plan):
        """How many chains should share a tile. Those that split their steps finish at different
        times, and a lane that has finished is still evaluated."""
        if self.pointwise and plan.dynamics.loop in ("split", "nuts"):
            return 1
        return self.c.max_lanes
