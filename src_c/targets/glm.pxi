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
        self.glm.offset = self.reals(offset)
        self.glm.weights = self.reals(weights)
        self.glm.family = family.code
        self.glm.predictors = family.predictors
        self.glm.df = family.df
        self.glm.prior = self.prior(prior)
        self.glm.has_scale = scale_prior is not None
        if self.glm.has_scale:
            self.glm.scale_prior = self.prior(scale_prior)
        if expansion is not None:
            self.glm.expansion.order = expansion.order
            self.glm.expansion.centre = self.reals(expansion.centre)
            self.glm.expansion.gradient = self.reals(expansion.gradient)
            self.glm.expansion.hessian = self.linear(expansion.hessian)
        self.c.dim = self.glm.predictors * self.glm.X.columns + self.glm.has_scale
        self.c.scratch_bytes = sgmc_glm_scratch_bytes(&self.glm)
        self.c.data = &self.glm
        self.c.evaluate = sgmc_glm_evaluate

    cdef sgmc_prior prior(self, density):
        cdef sgmc_prior out
        out.kind = density.kind
        out.loc = self.reals(density.loc)
        out.inverse_scale = self.reals(density.inverse_scale)
        out.df = self.reals(density.df)
        out.coupling = self.linear(density.coupling)
        return out
