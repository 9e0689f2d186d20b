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


cdef extern from "collapsed.h" nogil:
    ctypedef struct sgmc_seating:
        const int64_t *starts
        uint16_t *seats
        int32_t *counts
        int32_t *totals

    void sgmc_seat_documents(const sgmc_lda *lda, const sgmc_seating *seating, const real *x,
                             int64_t first, int64_t end, uint64_t key, void *scratch)
    int64_t sgmc_sweep_bytes(const sgmc_lda *lda)
    void sgmc_reseat_documents(const sgmc_lda *lda, const sgmc_seating *seating,
                               const int64_t *rows, int64_t count, uint64_t key, int64_t chain,
                               uint64_t index, void *scratch)


cdef sgmc_seating read_seating(seating):
    return sgmc_seating(
        <int64_t *>address(seating.starts, cnp.NPY_INT64),
        <uint16_t *>address(seating.seats, cnp.NPY_UINT16),
        <int32_t *>address(seating.counts, cnp.NPY_INT32),
        <int32_t *>address(seating.totals, cnp.NPY_INT32),
    )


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

    def seat(self, seating, cnp.ndarray weights, int64_t first, int64_t end, uint64_t key):
        """Seat the tokens of documents `first` to `end` under the weights, and tally them."""
        memory = np.zeros(self.c.scratch_bytes, np.uint8)
        cdef sgmc_seating seated = read_seating(seating)
        cdef const real *x = <real *>address(weights, REAL)
        cdef void *scratch = address(memory, cnp.NPY_UINT8)
        with nogil:
            sgmc_seat_documents(&self.lda, &seated, x, first, end, key, scratch)

    def reseat(self, seating, cnp.ndarray rows, uint64_t key, int64_t chain, uint64_t index):
        """Draw each token of these documents anew, given all the others."""
        memory = np.zeros(sgmc_sweep_bytes(&self.lda), np.uint8)
        cdef sgmc_seating seated = read_seating(seating)
        cdef const int64_t *documents = <int64_t *>address(rows, cnp.NPY_INT64)
        cdef int64_t n = rows.shape[0]
        cdef void *scratch = address(memory, cnp.NPY_UINT8)
        with nogil:
            sgmc_reseat_documents(&self.lda, &seated, documents, n, key, chain, index, scratch)
