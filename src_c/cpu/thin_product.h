/* A matrix product with few columns. BLAS first copies both factors, which so little work on each
 * value does not repay. */
#ifndef SGMC_THIN_PRODUCT_H
#define SGMC_THIN_PRODUCT_H

#include "vector.h"

/* A tile of sums fills three quarters of the registers, of which AVX-512 has twice as many. */
#define SGMC_TILE_ROWS 6
#define SGMC_TILE_VECTORS (SGMC_VECTOR_BYTES == 64 ? 4 : 2)

/* c = alpha a b, which is `rows` by `columns`. b and c are row-major, and a[i][k] stands at
 * i * a_down + k * a_across. Up to a vector is read beyond the end of b. */
typedef struct {
    int64_t rows, columns, depth;
    sgmc_real alpha;
    const sgmc_real *a, *b;
    sgmc_real *c;
    int64_t a_down, a_across, b_step, c_step;
} sgmc_thin;

/* Some `vectors` of columns, from j on. */
SGMC_INLINE void sgmc_thin_strip(const sgmc_thin p, int64_t j, const int vectors)
{
    const int64_t count = sgmc_min(vectors * SGMC_WIDTH, p.columns - j);
    for (int64_t next = 0; next < p.rows; next += SGMC_TILE_ROWS) {
        /* The last tile overlaps the one before it. */
        const int64_t i = sgmc_min(next, p.rows - SGMC_TILE_ROWS);
        const sgmc_real *a = p.a + i * p.a_down, *b = p.b + j;
        sgmc_vector sum[SGMC_TILE_ROWS][SGMC_TILE_VECTORS] = {0};
        for (int64_t k = 0; k < p.depth; k++, a += p.a_across, b += p.b_step) {
            SGMC_UNROLL
            for (int r = 0; r < SGMC_TILE_ROWS; r++)
                for (int v = 0; v < vectors; v++)
                    sum[r][v] = sgmc_vector_fma(sgmc_splat(a[r * p.a_down]),
                                                sgmc_load(b + v * SGMC_WIDTH), sum[r][v]);
        }
        SGMC_UNROLL
        for (int r = 0; r < SGMC_TILE_ROWS; r++)
            for (int v = 0; v < vectors; v++)
                sgmc_store_first(p.c + (i + r) * p.c_step + j + v * SGMC_WIDTH, p.alpha * sum[r][v],
                                 v < vectors - 1 ? SGMC_WIDTH : count - v * SGMC_WIDTH);
    }
}

/* Whether this beats BLAS: b has to stay in a core's own cache. The portable build leaves all to
 * BLAS, which knows the processor better. */
SGMC_INLINE int sgmc_is_thin(int64_t rows, int64_t columns, int64_t depth)
{
    return SGMC_VECTOR_BYTES > 16 && rows >= SGMC_TILE_ROWS && columns * depth * sizeof(sgmc_real) <= 3 << 18;
}

static void sgmc_thin_product(const sgmc_thin p)
{
    for (int64_t j = 0; j < p.columns; j += SGMC_TILE_VECTORS * SGMC_WIDTH) {
        const int64_t left = (p.columns - j + SGMC_WIDTH - 1) / SGMC_WIDTH;
        SGMC_UNROLL
        for (int vectors = 1; vectors <= SGMC_TILE_VECTORS; vectors++)
            if (vectors == sgmc_min(left, SGMC_TILE_VECTORS)) sgmc_thin_strip(p, j, vectors);
    }
}

#endif
