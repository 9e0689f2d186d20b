/* Products with a block of rows of a design matrix, dense or sparse. */
#ifndef SGMC_DESIGN_H
#define SGMC_DESIGN_H

#include "coded_rows.h"

/* The products take rows eight at a time. */
SGMC_INLINE int64_t sgmc_padded_rows(int64_t n) { return (n + 7) & -8; }

#define SGMC_LINE ((int64_t)(64 / sizeof(sgmc_real)))

/* Row-major, or CSR when `indptr` is set. Then any `coded` copy is read in its place. */
typedef struct {
    int64_t n_rows, columns;
    const sgmc_real *values;
    const int64_t *indptr;
    const int32_t *indices;
    sgmc_coded coded;
} sgmc_design;

/* Do `statement` for each `value` of a sparse row, and its `column`. */
#define SGMC_EACH_ENTRY(X, row, statement)                                          \
    if ((X)->coded.records) {                                                       \
        const sgmc_record record = sgmc_record_of(&(X)->coded, row);                \
        for (int64_t k = 0; k < (X)->coded.n_codes; k++) {                          \
            const sgmc_real value = (sgmc_real)(int32_t)(record.codes[k] & 255);    \
            const int64_t column = record.codes[k] >> 8;                            \
            statement;                                                              \
        }                                                                           \
        for (int64_t k = 0; k < (X)->coded.n_reals; k++) {                          \
            const sgmc_real value = record.values[k];                               \
            const int64_t column = record.columns[k];                               \
            statement;                                                              \
        }                                                                           \
    } else                                                                          \
        for (int64_t k = (X)->indptr[row]; k < (X)->indptr[(row) + 1]; k++) {       \
            const sgmc_real value = (X)->values[k];                                 \
            const int64_t column = (X)->indices[k];                                 \
            statement;                                                              \
        }

SGMC_INLINE void sgmc_prefetch_row(const sgmc_design *X, int64_t row)
{
    if (X->indptr && X->coded.records) {
        const char *record = X->coded.records + row * X->coded.stride;
        __builtin_prefetch(record);
        __builtin_prefetch(record + X->coded.stride - 1);
        return;
    }
    if (X->indptr) {
        const int64_t first = X->indptr[row], last = X->indptr[row + 1] - 1;
        __builtin_prefetch(X->values + first);
        __builtin_prefetch(X->values + last);
        __builtin_prefetch(X->indices + first);
        __builtin_prefetch(X->indices + last);
        return;
    }
    const char *start = (const char *)(X->values + row * X->columns);
    int64_t bytes = X->columns * sizeof(sgmc_real);
    for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(start + at);
    __builtin_prefetch(start + bytes - 1);
}

SGMC_INLINE int64_t sgmc_row_bytes(const sgmc_design *X)
{
    return X->indptr ? 64 : X->columns * (int64_t)sizeof(sgmc_real);
}

/* Whether rows drawn at random will miss the core's own caches. */
SGMC_INLINE int sgmc_is_large(const sgmc_design *X) { return X->n_rows * sgmc_row_bytes(X) > 1 << 19; }

/* Rows drawn at random from a large matrix arrive no faster than memory can queue them, and a
 * burst of prefetches would fill the queue and stall. So the products below fetch the `coming`
 * rows, if given, as they work: the first half of each row in one, and the rest in the other.
 * Going down eight rows at once is a third faster than along one, or down four. */
SGMC_INLINE void sgmc_prefetch_eight(const sgmc_design *X, const int64_t *coming, int64_t column)
{
    for (int r = 0; r < 8; r++) __builtin_prefetch(X->values + coming[r] * X->columns + column);
}

/* eta[i] = X[rows[i]] . beta for i < n, a multiple of 8. beta is padded with zeros to a whole
 * vector. */
SGMC_INLINE void sgmc_predict(const sgmc_design *X, const int64_t *rows, int64_t n,
                              sgmc_input beta, sgmc_output eta, const int64_t *coming)
{
    if (X->indptr) {
        for (int64_t i = 0; i < n; i++) {
            sgmc_real sum = 0;
            SGMC_EACH_ENTRY(X, rows[i], sum = sgmc_fma(value, beta[column], sum))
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
            if (coming && j % (2 * SGMC_LINE) == 0) sgmc_prefetch_eight(X, coming + i, j / 2);
            for (int r = 0; r < 8; r++)
                sum[r] = sgmc_vector_fma(sgmc_load(row[r] + j), sgmc_load(beta + j), sum[r]);
        }
        sgmc_sum_eight(eta + i, sum);
    }
}

/* The same for two vectors, in sparse rows, where finding the entries is most of the work. */
SGMC_INLINE void sgmc_predict_both(const sgmc_design *X, const int64_t *rows, int64_t n,
                                   sgmc_input beta, sgmc_input other, sgmc_output eta,
                                   sgmc_output other_eta)
{
    for (int64_t i = 0; i < n; i++) {
        sgmc_real sum = 0, other_sum = 0;
        SGMC_EACH_ENTRY(X, rows[i], sum = sgmc_fma(value, beta[column], sum);
                        other_sum = sgmc_fma(value, other[column], other_sum))
        eta[i] = sum, other_eta[i] = other_sum;
    }
}

/* out += sum over i < n of score[i] * X[rows[i]], with n and out padded as above. */
SGMC_INLINE void sgmc_accumulate(const sgmc_design *X, const int64_t *rows, int64_t n,
                                 sgmc_input score, sgmc_output out, const int64_t *coming)
{
    if (X->indptr) {
        for (int64_t i = 0; i < n; i++) {
            SGMC_EACH_ENTRY(X, rows[i], out[column] = sgmc_fma(value, score[i], out[column]))
        }
        return;
    }
    const int64_t columns = X->columns, last = (columns - 1) / SGMC_WIDTH * SGMC_WIDTH;
    const sgmc_real *values = X->values;
    const int64_t half = sgmc_round_up(last, 2 * SGMC_LINE) / 2;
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
            if (coming && j % (2 * SGMC_LINE) == 0 && half + j / 2 < columns)
                sgmc_prefetch_eight(X, coming + i, half + j / 2);
            sgmc_vector sum = sgmc_load(out + j);
            for (int r = 0; r < 8; r++) sum = sgmc_vector_fma(sgmc_load(row[r] + j), weight[r], sum);
            sgmc_store(out + j, sum);
        }
        if (coming) sgmc_prefetch_eight(X, coming + i, columns - 1);
    }
    sgmc_store(out + last, (tail[0] + tail[1]) + (tail[2] + tail[3]));
}

/* The same two products, for rows that each fit a register and are `kept` between the two. */
SGMC_INLINE void sgmc_predict_eight(const sgmc_vector *kept, sgmc_vector beta, sgmc_real *eta)
{
    sgmc_vector terms[8];
    for (int r = 0; r < 8; r++) terms[r] = kept[r] * beta;
    sgmc_sum_eight(eta, terms);
}

SGMC_INLINE void sgmc_keep_eight(const sgmc_design *X, const int64_t *rows, sgmc_vector beta,
                                 sgmc_vector *kept, sgmc_real *eta)
{
    sgmc_vector row[8];
    for (int r = 0; r < 8; r++) row[r] = sgmc_load_first(X->values + rows[r] * X->columns, X->columns);
    for (int r = 0; r < 8; r++) kept[r] = row[r];
    sgmc_predict_eight(row, beta, eta);
}

SGMC_INLINE sgmc_vector sgmc_accumulate_kept(const sgmc_vector *kept, int64_t n, sgmc_input score,
                                             sgmc_vector start)
{
    sgmc_vector sum[4] = {start};
    for (int64_t i = 0; i < n; i += 4)
        for (int r = 0; r < 4; r++)
            sum[r] = sgmc_vector_fma(kept[i + r], sgmc_splat(score[i + r]), sum[r]);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

#endif
