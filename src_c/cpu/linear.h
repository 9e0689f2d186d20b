/* Linear maps on a tile: preconditioners, precision matrices and Hessians. */
#ifndef SGMC_LINEAR_H
#define SGMC_LINEAR_H

#include "vector.h"

/* x -> x * diagonal + (x @ left) @ right, as sgmc.linear.LinearMap. A NULL `diagonal` or `right`
 * drops its term, and a NULL `left` is the identity. */
typedef struct {
    int64_t dim, rank;
    const sgmc_real *diagonal, *left, *right;
    int symmetric;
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

/* out += x @ matrix, from its lower half: a matrix that outgrows the cache is bound by reading.
 * Four rows at a time serve their own sums, and those of the columns left of the diagonal. */
static void sgmc_add_symmetric(sgmc_output out, sgmc_input x, sgmc_input matrix, int64_t dim)
{
    const int64_t square = SGMC_WIDTH > 4 ? SGMC_WIDTH : 4;
    for (int64_t i = 0; i < dim; i += 4) {
        const int64_t edge = i / square * square;
        const sgmc_real *row[4];
        sgmc_vector weight[4], sum[4] = {0};
        for (int r = 0; r < 4; r++) {
            row[r] = matrix + sgmc_min(i + r, dim - 1) * dim;
            weight[r] = sgmc_splat(i + r < dim ? x[i + r] : 0);
        }
        for (int64_t j = 0; j < edge; j += SGMC_WIDTH) {
            sgmc_vector across = sgmc_load(x + j), mirrored = sgmc_load(out + j);
            for (int r = 0; r < 4; r++) {
                sgmc_vector entries = sgmc_load(row[r] + j);
                sum[r] = sgmc_vector_fma(entries, across, sum[r]);
                mirrored = sgmc_vector_fma(entries, weight[r], mirrored);
            }
            sgmc_store(out + j, mirrored);
        }
        for (int64_t j = edge; j < sgmc_min(edge + square, dim); j += SGMC_WIDTH)
            for (int r = 0; r < 4; r++)
                sum[r] = sgmc_vector_fma(sgmc_load_first(row[r] + j, dim - j),
                                         sgmc_load_first(x + j, dim - j), sum[r]);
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
    if (map->right && !map->left && map->symmetric && lanes == 1 && dim * dim * sizeof *x > 1 << 15)
        sgmc_add_symmetric(out, x, map->right, dim);
    else if (map->right)
        sgmc_add_product(out, map->left ? scratch : x, map->right, map->rank, dim, lanes);
}

#endif
