/* Products with a block of rows of a design matrix, dense or sparse. */
#ifndef SGMC_DESIGN_H
#define SGMC_DESIGN_H

#include "vector.h"

#define SGMC_LINE ((int64_t)(64 / sizeof(sgmc_real)))

/* Row-major, or CSR when `indptr` is set. */
typedef struct {
    int64_t n_rows, columns;
    const sgmc_real *values;
    const int64_t *indptr;
    const int32_t *indices;
} sgmc_design;

SGMC_INLINE void sgmc_prefetch_row(const sgmc_design *X, int64_t row)
{
    if (X->indptr) {
        __builtin_prefetch(X->values + X->indptr[row]);
        __builtin_prefetch(X->indices + X->indptr[row]);
        return;
    }
    const char *start = (const char *)(X->values + row * X->columns);
    int64_t bytes = X->columns * sizeof(sgmc_real);
    for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(start + at);
    __builtin_prefetch(start + bytes - 1);
}

/* Rows drawn at random from a large matrix arrive no faster than memory can queue them. A burst
 * of prefetches would fill the queue and stall, so the products below each fetch four `coming`
 * rows, if given, bit by bit as they work. */
SGMC_INLINE void sgmc_prefetch_four(const sgmc_design *X, const int64_t *coming, int64_t column)
{
    for (int r = 0; r < 4; r++) __builtin_prefetch(X->values + coming[r] * X->columns + column);
}

/* eta[i] = X[rows[i]] . beta for i < n, a multiple of 8. beta is padded with zeros to a whole
 * vector. */
SGMC_INLINE void sgmc_predict(const sgmc_design *X, const int64_t *rows, int64_t n,
                              sgmc_input beta, sgmc_output eta, const int64_t *coming)
{
    if (X->indptr) {
        for (int64_t i = 0; i < n; i++) {
            sgmc_real sum = 0;
            for (int64_t k = X->indptr[rows[i]]; k < X->indptr[rows[i] + 1]; k++)
                sum = sgmc_fma(X->values[k], beta[X->indices[k]], sum);
            eta[i] = sum;
        }
        return;
    }
    const int64_t columns = X->columns, last = (columns - 1) / SGMC_WIDTH * SGMC_WIDTH;
    const sgmc_real *values = X->values;
    for (int64_t i = 0; i < n; i += 8) {
        const sgmc_real *row[8];
        sgmc_vector sum[8];
        for (int r = 0; r < 8; r++) {
            row[r] = values + rows[i + r] * columns;
            sum[r] = sgmc_load_first(row[r] + last, columns - last) * sgmc_load(beta + last);
        }
        for (int64_t j = 0; j < last; j += SGMC_WIDTH) {
            if (coming && j % SGMC_LINE == 0) sgmc_prefetch_four(X, coming + i, j);
            for (int r = 0; r < 8; r++)
                sum[r] = sgmc_vector_fma(sgmc_load(row[r] + j), sgmc_load(beta + j), sum[r]);
        }
        if (coming) sgmc_prefetch_four(X, coming + i, last);
        if (coming) sgmc_prefetch_four(X, coming + i, columns - 1);
        sgmc_sum_four(eta + i, sum);
        sgmc_sum_four(eta + i + 4, sum + 4);
    }
}

/* out += sum over i < n of score[i] * X[rows[i]], with n and out padded as above. */
SGMC_INLINE void sgmc_accumulate(const sgmc_design *X, const int64_t *rows, int64_t n,
                                 sgmc_input score, sgmc_output out, const int64_t *coming)
{
    if (X->indptr) {
        for (int64_t i = 0; i < n; i++)
            for (int64_t k = X->indptr[rows[i]]; k < X->indptr[rows[i] + 1]; k++)
                out[X->indices[k]] = sgmc_fma(X->values[k], score[i], out[X->indices[k]]);
        return;
    }
    const int64_t columns = X->columns, last = (columns - 1) / SGMC_WIDTH * SGMC_WIDTH;
    const sgmc_real *values = X->values;
    sgmc_vector tail[4] = {sgmc_load(out + last)};
    for (int64_t i = 0; i < n; i += 8) {
        const sgmc_real *row[8];
        sgmc_vector weight[8];
        for (int r = 0; r < 8; r++) {
            row[r] = values + rows[i + r] * columns;
            weight[r] = sgmc_splat(score[i + r]);
            tail[r & 3] = sgmc_vector_fma(sgmc_load_first(row[r] + last, columns - last),
                                          weight[r], tail[r & 3]);
        }
        for (int64_t j = 0; j < last; j += SGMC_WIDTH) {
            if (coming && j % SGMC_LINE == 0) sgmc_prefetch_four(X, coming + i + 4, j);
            sgmc_vector sum = sgmc_load(out + j);
            for (int r = 0; r < 8; r++) sum = sgmc_vector_fma(sgmc_load(row[r] + j), weight[r], sum);
            sgmc_store(out + j, sum);
        }
        if (coming) sgmc_prefetch_four(X, coming + i + 4, last);
        if (coming) sgmc_prefetch_four(X, coming + i + 4, columns - 1);
    }
    sgmc_store(out + last, (tail[0] + tail[1]) + (tail[2] + tail[3]));
}

#endif
