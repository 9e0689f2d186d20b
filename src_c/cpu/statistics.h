/* Sums over draws for the checks on a run. In NumPy, the calls would cost more than a short run. */
#ifndef SGMC_STATISTICS_H
#define SGMC_STATISTICS_H

#include "vector.h"

/* Draws shaped (chains, draws, dim). The batches are the last `pieces` equal stretches of each chain. */
typedef struct {
    const sgmc_real *values;
    int64_t chains, draws, dim, pieces;
} sgmc_series;

/* The batch that a draw is in, or else the one after the last. */
SGMC_INLINE int64_t sgmc_batch_of(const sgmc_series *x, int64_t chain, int64_t piece)
{
    return piece < 0 ? x->chains * x->pieces : chain * x->pieces + piece;
}

/* Add to `sums`, which has a row for each batch and one for the draws before them. With no `centre`
 * a row has the sums of the draws. Otherwise it has those of z, |z|, z^2 and z^4 in turn, where
 * z = (x - centre) * scale. */
static void sgmc_batch_sums(const sgmc_series *x, sgmc_input centre, sgmc_input scale, sgmc_output sums)
{
    const int64_t dim = x->dim, length = x->draws / x->pieces;
    sgmc_input draw = x->values;
    for (int64_t chain = 0; chain < x->chains; chain++)
        for (int64_t piece = -1; piece < x->pieces; piece++) {
            sgmc_real *to = sums + sgmc_batch_of(x, chain, piece) * (centre ? 4 : 1) * dim;
            for (int64_t left = piece < 0 ? x->draws % x->pieces : length; left; left--, draw += dim)
                if (!centre)
                    for (int64_t j = 0; j < dim; j++) to[j] += draw[j];
                else
                    for (int64_t j = 0; j < dim; j++) {
                        const sgmc_real z = (draw[j] - centre[j]) * scale[j], square = z * z;
                        to[j] += z, to[dim + j] += sgmc_abs(z);
                        to[2 * dim + j] += square, to[3 * dim + j] += square * square;
                    }
        }
}

/* From such sums, with `width` in a row: the mean of all the draws, the mean of the batches' means,
 * and their variance. Each is a row of `out`, which begins as zeros. */
static void sgmc_compare_batches(const sgmc_series *x, sgmc_input sums, int64_t width, sgmc_output out)
{
    const int64_t count = x->chains * x->pieces, length = x->draws / x->pieces;
    sgmc_real *mean = out + width, *variance = mean + width;
    for (int64_t b = 0; b < count; b++)
        for (int64_t j = 0; j < width; j++) mean[j] += sums[b * width + j];
    for (int64_t b = 0; b < count; b++)
        for (int64_t j = 0; j < width; j++) {
            const sgmc_real gap = sums[b * width + j] - mean[j] / count;
            variance[j] += gap * gap;
        }
    for (int64_t j = 0; j < width; j++) {
        out[j] = (mean[j] + sums[count * width + j]) / (x->chains * x->draws);
        mean[j] /= count * length, variance[j] /= (sgmc_real)count * length * length;
    }
}

SGMC_APART double sgmc_dot(int64_t n, const sgmc_real *a, const sgmc_real *b)
{
    sgmc_vector sums[4] = {{0}};
    sgmc_real parts[4];
    int64_t i = 0;
    while (i + 4 * SGMC_WIDTH <= n)
        for (int k = 0; k < 4; k++, i += SGMC_WIDTH)
            sums[k] = sgmc_vector_fma(sgmc_load(a + i), sgmc_load(b + i), sums[k]);
    for (; i < n; i += SGMC_WIDTH) sums[0] += sgmc_load_first(a + i, n - i) * sgmc_load_first(b + i, n - i);
    sgmc_sum_four(parts, sums);
    return (parts[0] + parts[1]) + (parts[2] + parts[3]);
}

/* The mean over chains of n centred draws of the products at a lag. */
SGMC_INLINE double sgmc_autocovariance(const sgmc_real *x, int64_t chains, int64_t n, int64_t lag)
{
    double total = 0;
    for (int64_t c = 0; c < chains; c++) total += sgmc_dot(n - lag, x + c * n, x + c * n + lag);
    return total / (chains * n);
}

/* By Geyer's initial monotone sequence, for centred chains whose means have the variance `between`.
 * `known` may hold the autocovariances. If not, the result is -inf unless it ends within `most` lags. */
static double sgmc_correlation_time(const sgmc_real *x, int64_t chains, int64_t n, double between,
                                    const sgmc_real *known, int64_t most)
{
    const double variance = known ? known[0] : sgmc_autocovariance(x, chains, n, 0);
    if (variance + between == 0) return 1;   /* a constant counts as independent draws */
    double total = 0, least = INFINITY;
    for (int64_t lag = 0; known || lag < most; lag += 2) {
        double correlation[2] = {1};
        for (int k = !lag; k < 2; k++) {
            const double covariance = known ? known[lag + k] : sgmc_autocovariance(x, chains, n, lag + k);
            correlation[k] = 1 - (variance * n / (n - 1) - covariance) / (variance + between);
        }
        const double even = correlation[0], pair = even + correlation[1];
        if (pair != pair) return pair;
        if (pair <= 0 || lag + 5 > n)
            return fmax(2 * total - 1 + (pair < 0 && even < 0 ? 0 : even), 1 / log10(chains * n));
        total += least = pair < least ? pair : least;
    }
    return -INFINITY;
}

#endif
