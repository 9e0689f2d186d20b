cdef int family_code(family) except -1:
    if not sgmc_is_family(family.code):
        raise NotImplementedError(f"The {family.name} family has no line in families.h.")
    return family.code


cdef class GLM(Target):
    """Fills the struct that the regression kernel in glm.h reads."""

    cdef sgmc_glm glm

    def __init__(self, X, y, offset, weights, family, prior, scale_prior, expansion):
        self.glm.X.n_rows, self.glm.X.columns = X.shape
        if isinstance(X, np.ndarray):
            self.glm.X.values = self.reals(X)
        else:
            self.glm.X.values = self.reals(X.data)
            self.glm.X.indptr = <const int64_t *>self.hold(X.indptr, cnp.NPY_INT64)
            self.glm.X.indices = <const int32_t *>self.hold(X.indices, cnp.NPY_INT32)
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
            self.glm.expansion.centre = self.padded(expansion.centre)
            self.glm.expansion.gradient = self.reals(expansion.gradient)
            self.glm.expansion.hessian = self.symmetric(expansion.hessian)
        self.c.dim = self.glm.predictors * self.glm.X.columns + self.glm.has_scale
        self.c.scratch_bytes = sgmc_glm_scratch_bytes(&self.glm)
        self.c.data = &self.glm
        self.c.evaluate = sgmc_glm_kernel(&self.glm)

    cdef const uint8_t *as_bytes(self, const real *values, int64_t n) except? NULL:
        """NULL unless every value fits a byte."""
        small = np.empty(n, np.uint8)
        if not sgmc_to_bytes(<uint8_t *>address(small, cnp.NPY_UINT8), values, n):
            return NULL
        return <const uint8_t *>self.hold(small, cnp.NPY_UINT8)

    cdef const real *padded(self, values, real fill=0) except NULL:
        return self.reals(np.concatenate([values, [fill] * SGMC_WIDTH]))

    cdef sgmc_prior prior(self, density):
        cdef sgmc_prior out
        out.kind = density.kind
        out.loc = self.padded(density.loc)
        out.inverse_scale = self.padded(density.inverse_scale)
        out.df = self.padded(density.df, 1)
        out.coupling = self.symmetric(density.coupling)
        return out
