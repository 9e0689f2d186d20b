/* Linear maps on a tile: preconditioners, precision matrices and Hessians. */
#ifndef SGMC_LINEAR_H
#define SGMC_LINEAR_H

#include "vector.h"

/* x -> x * diagonal + (x @ left) @ right, as sgmc._core.metric.LinearMap. A NULL `diagonal` or `right`
 * drops its term, and a NULL `left` is the identity. */
typedef struct {
    int64_t dim, rank;
    const sgmc_real *diagonal, *left, *right;
    const sgmc_vector *packed;   /* may be NULL: a symmetric `right`, from sgmc_pack_symmetric */
} sgmc_linear;

/* out[j] += sum over k of weight[k * step] * matrix[k][j], for `vectors` registers of j. */
SGMC_INLINE void sgmc_combine_strip(sgmc_real *out, const sgmc_real *matrix, int64_t rows,
                                    int64_t columns, const sgmc_real *weight, int64_t step,
                                    const int vectors)
{
    sgmc_vector sum[8];
    for (int v = 0; v < vectors; v++) sum[v] = sgmc_load(out + v * SGMC_WIDTH);
    for (int64_t k = 0; k < rows; k++, matrix += columns) {
        sgmc_vector w = sgmc_splat(weight[k * step]);
        for (int v = 0; v < vectors; v++)
            sum[v] = sgmc_vector_fma(w, sgmc_load(matrix + v * SGMC_WIDTH), sum[v]);
    }
    for (int v = 0; v < vectors; v++) sgmc_store(out + v * SGMC_WIDTH, sum[v]);
}

/* Add a weighted sum of a matrix's rows to `out`. */
static void sgmc_combine(sgmc_real *out, const sgmc_real *matrix, int64_t rows, int64_t columns,
                         const sgmc_real *weight, int64_t step)
{
    int64_t j = 0;
    SGMC_UNROLL
    for (int power = 3; power >= 0; power--)
        for (; j + (SGMC_WIDTH << power) <= columns; j += SGMC_WIDTH << power)
            sgmc_combine_strip(out + j, matrix + j, rows, columns, weight, step, 1 << power);
    if (j == columns) return;
    sgmc_vector sum = sgmc_load_first(out + j, columns - j);
    for (int64_t k = 0; k < rows; k++)
        sum = sgmc_vector_fma(sgmc_splat(weight[k * step]),
                              sgmc_load_first(matrix + k * columns + j, columns - j), sum);
    for (int i = 0; i < SGMC_WIDTH - 1; i++)
        if (j + i < columns) out[j + i] = sum[i];
}

/* out += x @ matrix in every lane. SIMD runs across coordinates for one lane and across lanes
 * for more. Both sum over k in order, so they give the same bits. */
SGMC_INLINE void sgmc_add_product(sgmc_real *out, const sgmc_real *x, const sgmc_real *matrix,
                                  int64_t rows, int64_t columns, int64_t lanes)
{
    if (lanes == 1)
        sgmc_combine(out, matrix, rows, columns, x, 1);
    else
        for (int64_t j = 0; j < columns; j++)
            sgmc_combine(out + j * lanes, x, rows, lanes, matrix + j, columns);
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

/* out += map(x). `scratch` holds rank * lanes reals. */
static void sgmc_add_linear(const sgmc_linear *map, sgmc_output out, sgmc_input x, int64_t lanes,
                            sgmc_output scratch)
{
    int64_t dim = map->dim;
    sgmc_input diagonal = map->diagonal;
    if (diagonal && lanes == 1)
        for (int64_t j = 0; j < dim; j++) out[j] = sgmc_fma(diagonal[j], x[j], out[j]);
    else if (diagonal)
        for (int64_t j = 0; j < dim; j++)
            for (int64_t i = j * lanes; i < (j + 1) * lanes; i++)
                out[i] = sgmc_fma(diagonal[j], x[i], out[i]);
    if (map->left) {
        memset(scratch, 0, map->rank * lanes * sizeof(sgmc_real));
        sgmc_add_product(scratch, x, map->left, dim, map->rank, lanes);
    }
    if (map->packed && lanes == 1)
        sgmc_add_symmetric(out, x, map->packed, dim);
    else if (map->right)
        sgmc_add_product(out, map->left ? scratch : x, map->right, map->rank, dim, lanes);
}

#endif
