/* Linear maps on a tile: preconditioners, precision matrices and Hessians. */
#ifndef SGMC_LINEAR_H
#define SGMC_LINEAR_H

#include "vector.h"

/* The columns of a strip. */
#define SGMC_STRIP (2 * SGMC_WIDTH)

/* Row-major, or `in_strips`: all the rows of one strip and then of the next, padded with zeros. */
typedef struct {
    const sgmc_real *values;   /* NULL if there is no matrix */
    int64_t rows, columns;
    int in_strips;
} sgmc_matrix;

/* As sgmc._core.metric.LinearMap, except that `to_hub` is transposed. */
typedef struct {
    int64_t dim;
    const sgmc_real *diagonal;
    sgmc_matrix left, right, from_hub, to_hub;
    const int64_t *hub;
    const sgmc_vector *packed;   /* may be NULL: in place of a symmetric `right`, for one lane */
} sgmc_linear;

/* out[j] += sum over k of weight[k * step] * matrix[k][j], for `vectors` registers of j. The last
 * begins at j = `last`, and so may overlap the one before. */
SGMC_INLINE void sgmc_combine_strip(sgmc_real *out, const sgmc_real *matrix, int64_t rows,
                                    int64_t columns, const sgmc_real *weight, int64_t step,
                                    const int vectors, int64_t last)
{
    sgmc_vector sum[8];
#define SGMC_PLACE(v) ((v) < vectors - 1 ? (v) * SGMC_WIDTH : last)
    for (int v = 0; v < vectors; v++) sum[v] = sgmc_load(out + SGMC_PLACE(v));
    for (int64_t k = 0; k < rows; k++, matrix += columns) {
        sgmc_vector w = sgmc_splat(weight[k * step]);
        for (int v = 0; v < vectors; v++)
            sum[v] = sgmc_vector_fma(w, sgmc_load(matrix + SGMC_PLACE(v)), sum[v]);
    }
    for (int v = 0; v < vectors; v++) sgmc_store(out + SGMC_PLACE(v), sum[v]);
#undef SGMC_PLACE
}

/* Add a weighted sum of a matrix's rows to `out`. */
static void sgmc_combine(sgmc_real *out, const sgmc_real *matrix, int64_t rows, int64_t columns,
                         const sgmc_real *weight, int64_t step)
{
    int64_t j = 0;
    SGMC_UNROLL
    for (int vectors = 8; vectors; vectors /= 2)
        /* Each strip waits on its own sums, so a short end goes with the last one if it can. */
        for (; columns - j >= (vectors > 1 ? (vectors - 1) * SGMC_WIDTH + 1 : SGMC_WIDTH); j += vectors * SGMC_WIDTH)
            sgmc_combine_strip(out + j, matrix + j, rows, columns, weight, step, vectors,
                               sgmc_min(columns - j, vectors * SGMC_WIDTH) - SGMC_WIDTH);
    if (j >= columns) return;
    /* As for the usual four lanes. A load would wait for the single values that are stored below. */
    if (columns - j == 4) {
        sgmc_four sum, entries;
        memcpy(&sum, out + j, sizeof sum);
        for (int64_t k = 0; k < rows; k++) {
            memcpy(&entries, matrix + k * columns + j, sizeof entries);
            sgmc_add_times(&sum, weight[k * step], &entries);
        }
        memcpy(out + j, &sum, sizeof sum);
        return;
    }
    sgmc_vector sum = sgmc_load_first(out + j, columns - j);
    for (int64_t k = 0; k < rows; k++)
        sum = sgmc_vector_fma(sgmc_splat(weight[k * step]),
                              sgmc_load_first(matrix + k * columns + j, columns - j), sum);
    for (int i = 0; i < SGMC_WIDTH - 1; i++)
        if (j + i < columns) out[j + i] = sum[i];
}

/* out += x @ matrix, in the strips from column `first` on, for `lanes` of a tile's `stride`. */
SGMC_INLINE void sgmc_add_strips(sgmc_real *out, const sgmc_real *x, const sgmc_matrix *matrix,
                                 int64_t first, int64_t stride, const int lanes, const int strips)
{
    const int64_t rows = matrix->rows, n = sgmc_min(strips * SGMC_STRIP, matrix->columns - first);
    const sgmc_real *strip = matrix->values + first * rows;
    sgmc_vector sum[4][8] = {0};
    out += first * stride;
    for (int l = 0; l < lanes; l++)
        for (int v = 0; v < 2 * strips; v++)
            for (int i = 0; i < SGMC_WIDTH; i++)
                sum[l][v][i] = out[sgmc_min(v * SGMC_WIDTH + i, n - 1) * stride + l];
    for (int64_t k = 0; k < rows; k++, strip += SGMC_STRIP, x += stride)
        for (int v = 0; v < 2 * strips; v++) {
            const sgmc_vector entries = sgmc_load(strip + v / 2 * SGMC_STRIP * rows + v % 2 * SGMC_WIDTH);
            for (int l = 0; l < lanes; l++) sum[l][v] = sgmc_vector_fma(sgmc_splat(x[l]), entries, sum[l][v]);
        }
    for (int l = 0; l < lanes; l++) {
        sgmc_real sums[4 * SGMC_STRIP];
        for (int v = 0; v < 2 * strips; v++) sgmc_store(sums + v * SGMC_WIDTH, sum[l][v]);
        for (int j = 0; j < strips * SGMC_STRIP; j++)
            if (j < n) out[j * stride + l] = sums[j];
    }
}

/* Fewer lanes take more strips at once, to keep eight sums in flight. */
SGMC_INLINE void sgmc_add_all_strips(sgmc_real *out, const sgmc_real *x, const sgmc_matrix *matrix,
                                     int64_t stride, const int lanes)
{
    const int strips = 4 / lanes;
    int64_t j = 0;
    for (; j + (strips - 1) * SGMC_STRIP < matrix->columns; j += strips * SGMC_STRIP)
        sgmc_add_strips(out, x, matrix, j, stride, lanes, strips);
    for (; strips > 1 && j < matrix->columns; j += SGMC_STRIP)
        sgmc_add_strips(out, x, matrix, j, stride, lanes, 1);
}

/* Up to four lanes share each read of the matrix. */
SGMC_APART void sgmc_add_in_strips(sgmc_real *out, const sgmc_real *x, const sgmc_matrix *matrix,
                                   int64_t lanes)
{
    for (int64_t l = 0; l < lanes; l += 4)
        switch (lanes - l) {
        case 1: sgmc_add_all_strips(out + l, x + l, matrix, lanes, 1); break;
        case 2: sgmc_add_all_strips(out + l, x + l, matrix, lanes, 2); break;
        case 3: sgmc_add_all_strips(out + l, x + l, matrix, lanes, 3); break;
        default: sgmc_add_all_strips(out + l, x + l, matrix, lanes, 4);
        }
}

/* out += x @ matrix in every lane. For a small matrix, SIMD runs across coordinates for one lane
 * and across lanes for more. Every route sums over k in order, so all give the same bits. */
SGMC_INLINE void sgmc_add_product(sgmc_real *out, const sgmc_real *x, const sgmc_matrix *matrix,
                                  int64_t lanes)
{
    if (matrix->in_strips)
        sgmc_add_in_strips(out, x, matrix, lanes);
    else if (lanes == 1)
        sgmc_combine(out, matrix->values, matrix->rows, matrix->columns, x, 1);
    else
        for (int64_t j = 0; j < matrix->columns; j++)
            sgmc_combine(out + j * lanes, x, matrix->rows, lanes, matrix->values + j, matrix->columns);
}

/* A matrix that outgrows the cache is bound by reading it, so half of a symmetric one is packed in
 * the order of use: four rows at a time, up to the end of their square on the diagonal. */
#define SGMC_SQUARE (SGMC_WIDTH > 4 ? SGMC_WIDTH : 4)

SGMC_INLINE int64_t sgmc_packed_size(int64_t dim)
{
    const int64_t side = sgmc_round_up(dim, SGMC_SQUARE);
    return side * (side + SGMC_SQUARE) / 2;
}

static void sgmc_pack_symmetric(sgmc_output packed, sgmc_input matrix, int64_t dim)
{
    for (int64_t i = 0; i < dim; i += 4)
        for (int64_t j = 0; j < sgmc_round_up(i + 1, SGMC_SQUARE); j += SGMC_WIDTH)
            for (int r = 0; r < 4; r++, packed += SGMC_WIDTH) {
                const int64_t row = sgmc_min(i + r, dim - 1), left = i + r < dim ? dim - j : 0;
                sgmc_store(packed, sgmc_load_first(matrix + row * dim + j, left));
            }
}

/* out += x @ matrix. An entry left of the square serves its own row, and its mirror image's. */
static void sgmc_add_symmetric(sgmc_output out, sgmc_input x, const sgmc_vector *packed, int64_t dim)
{
    for (int64_t i = 0; i < dim; i += 4) {
        const int64_t edge = i / SGMC_SQUARE * SGMC_SQUARE;
        sgmc_vector weight[4], sum[4] = {0};
        for (int r = 0; r < 4; r++) weight[r] = sgmc_splat(i + r < dim ? x[i + r] : 0);
        for (int64_t j = 0; j < edge; j += SGMC_WIDTH, packed += 4) {
            sgmc_vector across = sgmc_load(x + j), mirrored = sgmc_load(out + j);
            for (int r = 0; r < 4; r++) {
                sum[r] = sgmc_vector_fma(packed[r], across, sum[r]);
                mirrored = sgmc_vector_fma(packed[r], weight[r], mirrored);
            }
            sgmc_store(out + j, mirrored);
        }
        for (int64_t j = edge; j < edge + SGMC_SQUARE; j += SGMC_WIDTH, packed += 4)
            for (int r = 0; r < 4; r++)
                sum[r] = sgmc_vector_fma(packed[r], sgmc_load_first(x + j, dim - j), sum[r]);
        sgmc_real own[4];
        sgmc_sum_four(own, sum);
        for (int r = 0; r < sgmc_min(4, dim - i); r++) out[i + r] += own[r];
    }
}

SGMC_APART void sgmc_add_hub(const sgmc_linear *map, sgmc_output out, sgmc_input x, int64_t lanes,
                             sgmc_output scratch)
{
    if (map->from_hub.values) {
        for (int64_t k = 0; k < map->from_hub.rows; k++)
            for (int64_t l = 0; l < lanes; l++) scratch[k * lanes + l] = x[map->hub[k] * lanes + l];
        sgmc_add_product(out, scratch, &map->from_hub, lanes);
    }
    if (map->to_hub.values) {
        memset(scratch, 0, map->to_hub.columns * lanes * sizeof(sgmc_real));
        sgmc_add_product(scratch, x, &map->to_hub, lanes);
        for (int64_t k = 0; k < map->to_hub.columns; k++)
            for (int64_t l = 0; l < lanes; l++) out[map->hub[k] * lanes + l] += scratch[k * lanes + l];
    }
}

SGMC_INLINE void sgmc_add_diagonal(sgmc_input diagonal, sgmc_output out, sgmc_input x, int64_t dim,
                                   int64_t lanes)
{
    for (int64_t j = 0; j < dim; j++)
        for (int64_t i = j * lanes; i < (j + 1) * lanes; i++) out[i] = sgmc_fma(diagonal[j], x[i], out[i]);
}

/* out += map(x). `scratch` holds dim * lanes reals. */
static void sgmc_add_linear(const sgmc_linear *map, sgmc_output out, sgmc_input x, int64_t lanes,
                            sgmc_output scratch)
{
    if (map->diagonal) SGMC_WITH_LANES(lanes, sgmc_add_diagonal, map->diagonal, out, x, map->dim);
    if (map->left.values) {
        memset(scratch, 0, map->left.columns * lanes * sizeof(sgmc_real));
        sgmc_add_product(scratch, x, &map->left, lanes);
    }
    if (map->packed)
        sgmc_add_symmetric(out, x, map->packed, map->dim);
    else if (map->right.values)
        sgmc_add_product(out, map->left.values ? scratch : x, &map->right, lanes);
    if (map->hub) sgmc_add_hub(map, out, x, lanes, scratch);
}

SGMC_INLINE void sgmc_spread_over(sgmc_output to, sgmc_input values, int64_t dim, int64_t lanes)
{
    for (int64_t j = 0; j < dim; j++)
        for (int64_t l = 0; l < lanes; l++) to[j * lanes + l] = values[j];
}

/* Give every lane the same vector. */
static void sgmc_spread(sgmc_output to, sgmc_input values, int64_t dim, int64_t lanes)
{
    SGMC_WITH_LANES(lanes, sgmc_spread_over, to, values, dim);
}

#endif
