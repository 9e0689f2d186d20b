from weakref import WeakKeyDictionary


cdef extern from "priors.h" nogil:
    enum:
        SGMC_PRIOR_FLAT

# From about this dimension, a dense metric and Hessian outgrow a core's own cache.
cdef int64_t WIDE = 128


cdef int family_code(family) except -1:
    if not sgmc_is_family(family.code):
        raise NotImplementedError(f"The {family.name} family has no line in families.h.")
    return family.code


cdef class Design(Holder):
    """A dense or CSR matrix, as the regression kernels of all a run's plans read it."""

    cdef sgmc_design c

    def __init__(self, X):
        self.c.n_rows, self.c.columns = X.shape
        if isinstance(X, np.ndarray):
            self.c.values = self.reals(X)
            return
        self.c.values = self.reals(X.data)
        self.c.indptr = <const int64_t *>self.hold(X.indptr, cnp.NPY_INT64)
        self.c.indices = <const int32_t *>self.hold(X.indices, cnp.NPY_INT32)
        if sgmc_is_large(&self.c):
            self.code_rows(X.data.nbytes + 4 * X.nnz)

    cdef code_rows(self, int64_t most_bytes):
        """Unless the rows differ so much in length that the copy would be too large."""
        cdef sgmc_design *X = &self.c
        cdef sgmc_coded coded = sgmc_measure_records(X.n_rows, X.indptr, X.indices, X.values)
        if 0 < coded.stride * X.n_rows <= most_bytes:
            space = lined_zeros(X.n_rows, coded.stride // sizeof(real))
            coded.records = <const char *>self.reals(space)
            sgmc_fill_records(&coded, X.n_rows, X.indptr, X.indices, X.values)
            X.coded = coded


cdef const real *padded(Holder holder, values, real fill=0) except NULL:
    return holder.reals(np.concatenate([values, [fill] * SGMC_WIDTH]))


cdef class Prior(Holder):
    cdef sgmc_prior c

    def __init__(self, density):
        self.c.kind = density.kind
        self.c.loc = padded(self, density.loc)
        self.c.inverse_scale = padded(self, density.inverse_scale)
        self.c.df = padded(self, density.df, 1)
        self.c.coupling = self.linear(density.coupling)


# Data on disk has a kernel for each block, and packing a dense prior takes longer than a block.
cdef object packed_priors = WeakKeyDictionary()


cdef class GLM(Target):
    """Fills the struct that the regression kernel in glm.h reads."""

    cdef sgmc_glm glm

    can_leave_out_prior = True

    def __init__(self, Design X, y, offset, weights, family, prior, scale_prior, expansion):
        self.held.append(X)
        self.glm.X = X.c
        self.glm.y = self.reals(y)
        if sgmc_is_large(&self.glm.X):
            self.glm.small_y = self.as_bytes(self.glm.y, self.glm.X.n_rows)
        self.glm.offset = self.reals(offset)
        self.glm.weights = self.reals(weights)
        self.glm.family = family_code(family)
        self.glm.predictors = family.predictors
        self.glm.df = family.df
        self.glm.prior = self.prior(prior)
        self.glm.has_scale = scale_prior is not None
        if self.glm.has_scale:
            self.glm.scale_prior = self.prior(scale_prior)
        if expansion is not None:
            self.glm.expansion.order = expansion.order
            self.glm.expansion.centre = padded(self, expansion.centre)
            self.glm.expansion.gradient = self.reals(expansion.gradient)
            self.glm.expansion.hessian = self.linear(expansion.hessian)
        self.c.dim = self.glm.predictors * self.glm.X.columns + self.glm.has_scale
        self.c.scratch_bytes = sgmc_glm_scratch_bytes(&self.glm)
        self.c.data = &self.glm
        self.c.evaluate = sgmc_glm_kernel(&self.glm)
        if not sgmc_is_narrow(&self.glm) and (sgmc_is_large(&self.glm.X) or self.c.dim > WIDE):
            self.c.max_lanes, self.c.evaluate = SGMC_GLM_LANES, sgmc_glm_lanes
            self.c.scratch_bytes = sgmc_glm_lanes_bytes(&self.glm)

    def lanes(self, plan):
        """Chains gain from a tile only if they can share the reads of something large: all the
        rows, or the matrices of a metric and a control variate."""
        if plan.dynamics.loop == "subsampled":
            return 1
        if plan.batches is None:
            return self.c.max_lanes
        entries = 0 if plan.metric is None else plan.metric.forward.entries - self.c.dim
        return self.c.max_lanes if entries > WIDE * WIDE else 1

    def leave_out_prior(self):
        self.glm.without_prior = True
        self.glm.prior.kind = self.glm.scale_prior.kind = SGMC_PRIOR_FLAT
        self.glm.prior.coupling = self.glm.scale_prior.coupling = self.linear(None)

    cdef const uint8_t *as_bytes(self, const real *values, int64_t n) except? NULL:
        """NULL unless every value fits a byte."""
        small = np.empty(n, np.uint8)
        if not sgmc_to_bytes(<uint8_t *>address(small, cnp.NPY_UINT8), values, n):
            return NULL
        return <const uint8_t *>self.hold(small, cnp.NPY_UINT8)

    cdef sgmc_prior prior(self, density):
        cdef Prior packed = packed_priors.get(density)
        if packed is None:
            packed = packed_priors[density] = Prior(density)
        self.held.append(packed)
        return packed.c
