/* The parts of a step that no implementation can leave out, each alone in a tight loop. */
#include "noise.h"

/* Keeps the compiler from dropping work whose result is not used. */
#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

void dependent_fmas(int64_t n)
{
    volatile double half = .5;
    double x = 1, factor = half;
    for (int64_t i = 0; i < n; i++) x = sgmc_fma64(x, factor, 1);
    half = x;
}

void independent_fmas(int64_t n)
{
    volatile double half = .5;
    sgmc_vector x[12], factor = sgmc_splat(half), kept[12];
    for (int r = 0; r < 12; r++) x[r] = sgmc_splat(r);
    for (int64_t i = 0; i < n; i += 12 * SGMC_WIDTH)
        for (int r = 0; r < 12; r++) x[r] = sgmc_vector_fma(x[r], factor, factor);
    for (int r = 0; r < 12; r++) kept[r] = x[r];
    USE(kept);
}

void philox_blocks(int64_t n)
{
    sgmc_blocks blocks;
    for (int64_t i = 0; i < n; i += SGMC_BLOCKS) {
        sgmc_draw_across(&blocks, SGMC_BLOCKS, n, 0, 0, i);
        USE(&blocks);
    }
}

void normals(int64_t n)
{
    float z[2048];
    for (int64_t i = 0; i < n; i += 2048) {
        sgmc_fill_normals(z, n, 0, 0, 64, i, 8);
        USE(z);
    }
}

void sigmoids(int64_t n)
{
    double x[256], p[256];
    for (int r = 0; r < 256; r++) x[r] = r / 64. - 2;
    for (int64_t i = 0; i < n; i += 256) {
        USE(x);
        for (int r = 0; r < 256; r++) p[r] = sgmc_sigmoid64(x[r]);
        USE(p);
    }
}

/* Touch every cache line of n random rows, eight rows abreast and sixteen rows ahead. */
void read_rows(int64_t n, const double *X, int64_t n_rows, int64_t columns)
{
    static uint64_t state = 1;
    const double *row[32];
    double sum[8] = {0};
    for (int r = 0; r < 32; r++) row[r] = X;
    for (int64_t i = 0; i < n; i += 8) {
        const double **now = row + i % 32, **coming = row + (i + 16) % 32;
        for (int r = 0; r < 8; r++) {
            state = state * 6364136223846793005u + 1442695040888963407u;
            coming[r] = X + ((state >> 32) * n_rows >> 32) * columns;
        }
        for (int64_t j = 0; j < columns + 7; j += 8)
            for (int r = 0; r < 8; r++) {
                __builtin_prefetch(coming[r] + sgmc_min(j, columns - 1));
                sum[r] += now[r][sgmc_min(j, columns - 1)];
            }
    }
    USE(sum);
}
