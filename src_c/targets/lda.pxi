cdef extern from "lda.h" nogil:
    ctypedef struct sgmc_lda:
        const int64_t *indptr
        const int32_t *words
        const int32_t *counts
        int64_t documents, width, topics, most_words, most_tokens, sweeps
        double topic_prior, word_prior, least_weight

    int64_t sgmc_lda_scratch_bytes(const sgmc_lda *lda)
    int sgmc_lda_evaluate(void *data, const sgmc_request *request) noexcept
    void sgmc_lda_assign(const sgmc_lda *lda, const real *x, const int64_t *rows, int64_t n,
                         uint64_t key, bint last, void *scratch, double *sizes, real *counts)


cdef class LDA(Target):
    """Fills the struct that the topic kernel in lda.h reads."""

    cdef sgmc_lda lda

    def __init__(self, corpus, topics, topic_prior, word_prior, least_weight, sweeps):
        self.lda.indptr = <const int64_t *>self.hold(corpus.indptr, cnp.NPY_INT64)
        self.lda.words = <const int32_t *>self.hold(corpus.words, cnp.NPY_INT32)
        self.lda.counts = <const int32_t *>self.hold(corpus.counts, cnp.NPY_INT32)
        self.lda.documents, self.lda.width = len(corpus.lengths), corpus.width
        self.lda.most_words = np.diff(corpus.indptr).max(initial=0)
        self.lda.most_tokens = corpus.lengths.max(initial=0)
        self.lda.topics, self.lda.sweeps = topics, sweeps
        self.lda.topic_prior, self.lda.word_prior = topic_prior, word_prior
        self.lda.least_weight = least_weight
        self.c.dim = self.lda.width * self.lda.topics
        self.c.scratch_bytes = sgmc_lda_scratch_bytes(&self.lda)
        self.c.data = &self.lda
        self.c.evaluate = sgmc_lda_evaluate

    def assign(self, cnp.ndarray weights, cnp.ndarray rows, uint64_t key, counts=None,
               bint last=False):
        """Each document's expected tokens by topic. They are also added, by word, to `counts`.

        With `last`, the result is instead the tokens that the last sweep seated.
        """
        cdef int64_t n = rows.shape[0]
        result, memory = np.zeros((n, self.lda.topics)), np.zeros(self.c.scratch_bytes, np.uint8)
        cdef const real *x = <real *>address(weights, REAL)
        cdef const int64_t *documents = <int64_t *>address(rows, cnp.NPY_INT64)
        cdef void *scratch = address(memory, cnp.NPY_UINT8)
        cdef double *sizes = <double *>address(result, cnp.NPY_FLOAT64)
        cdef real *to = NULL if counts is None else <real *>address(counts, REAL)
        with nogil:
            sgmc_lda_assign(&self.lda, x, documents, n, key, last, scratch, sizes, to)
        return result
