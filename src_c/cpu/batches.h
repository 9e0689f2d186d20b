/* Drawing one chain's minibatch. */
#ifndef SGMC_BATCHES_H
#define SGMC_BATCHES_H

#include <string.h>

#include "noise.h"
#include "rows.h"

#define SGMC_AHEAD 256

/* The batches of one chain's gradients [first, end). Drawn alone, a small batch would be bound by
 * latency. */
typedef struct {
    int64_t rows[SGMC_AHEAD + 4];
    int64_t first, end;
    uint32_t chain;
} sgmc_row_window;

/* Places first to first + count of the order that `key` names. */
static void sgmc_fill_permuted(const sgmc_batches *shared, sgmc_block key, int64_t first,
                               int64_t count, int64_t *__restrict rows)
{
    const sgmc_batches batches = *shared;
    uint32_t down[SGMC_AHEAD], across[SGMC_AHEAD], place[SGMC_AHEAD];
    for (int64_t done = 0; done < count; done += SGMC_AHEAD, rows += SGMC_AHEAD) {
        int64_t n = sgmc_min(count - done, SGMC_AHEAD);
        uint32_t d = (uint32_t)((first + done) / batches.width);
        uint32_t a = (uint32_t)((first + done) % batches.width);
        /* The grid is at least 8 wide, so 8 cells in a row wrap once at most. */
        for (int64_t i = 0; i < n; i += 8) {
            for (uint32_t r = 0; r < 8; r++) {
                down[i + r] = d + (a + r >= batches.width);
                across[i + r] = a + r >= batches.width ? a + r - batches.width : a + r;
                place[i + r] = (uint32_t)i + r;
            }
            if ((a += 8) >= batches.width) a -= batches.width, d++;
        }
        /* Cells that land beyond the last row go through the network again, together. */
        for (int64_t beyond = 0; n; n = beyond, beyond = 0) {
            const int64_t padded = sgmc_round_up(n, 8) & -8;
            for (int round = 0; round < SGMC_FEISTEL_ROUNDS; round += 2) {
                for (int64_t i = 0; i < padded; i++)
                    down[i] = sgmc_feistel(down[i], batches.height, across[i], key, round);
                for (int64_t i = 0; i < padded; i++)
                    across[i] = sgmc_feistel(across[i], batches.width, down[i], key, round + 1);
            }
            for (int64_t i = 0; i < n; i++) {
                const int64_t cell = (int64_t)down[i] * batches.width + across[i];
                if (__builtin_expect(cell < batches.n_rows, 1)) {
                    rows[place[i]] = sgmc_rotate(cell, key, batches.n_rows);
                } else {
                    down[beyond] = down[i], across[beyond] = across[i];
                    place[beyond++] = place[i];
                }
            }
        }
    }
}

/* Places first to first + count of one epoch's order after another. */
static void sgmc_fill_epochs(const sgmc_batches *batches, uint64_t key, uint32_t chain,
                             int64_t first, int64_t count, int64_t *rows)
{
    int64_t epoch = first / batches->n_rows, place = first % batches->n_rows;
    for (int64_t done = 0, n; done < count; done += n, epoch++, place = 0) {
        n = sgmc_min(count - done, batches->n_rows - place);
        sgmc_block order = sgmc_philox(key, chain, SGMC_STREAM_ROWS, epoch);
        sgmc_fill_permuted(batches, order, place, n, rows + done);
    }
}

SGMC_APART void sgmc_fill_independent(const sgmc_batches *batches, uint64_t key, uint32_t chain,
                                      int64_t index, int64_t *__restrict rows, sgmc_output scale)
{
    const int64_t size = batches->size - batches->n_exact, pairs = (size + 1) / 2;
    const int64_t n_rows = batches->heavy ? batches->n_heavy + 1 : batches->n_rows;
    sgmc_blocks blocks;
    for (int64_t done = 0; done < pairs; done += SGMC_BLOCKS) {
        int64_t count = sgmc_min(pairs - done, SGMC_BLOCKS), *out = rows + 2 * done;
        sgmc_draw_along(&blocks, count, key, SGMC_STREAM_ROWS, chain, index * pairs + done);
        for (int64_t b = 0; b < count; b++) {
            out[2 * b] = sgmc_below(blocks.word[0][b], blocks.word[1][b], n_rows);
            out[2 * b + 1] = sgmc_below(blocks.word[2][b], blocks.word[3][b], n_rows);
        }
        if (batches->scheme != SGMC_WEIGHTED) continue;
        for (int64_t i = 0; i < 2 * count; i++) __builtin_prefetch(batches->alias + out[i]);
        for (int64_t i = 0; i < 2 * count; i++) {
            const sgmc_alias *slot = batches->alias + out[i];
            int q = 2 * (i & 1);
            double u = sgmc_remainder(blocks.word[q][i / 2], blocks.word[q + 1][i / 2], n_rows);
            int other = u >= slot->threshold;
            /* With a product, GCC makes this a branch, which goes wrong half the time. */
            out[i] += -(int64_t)other & (slot->other - out[i]);
            scale[2 * done + i] = (sgmc_real)(slot->scale[other] / size);
        }
    }
}

/* The first row from this one on whose sum is above u. Counting spares a branch for each row. */
SGMC_INLINE int64_t sgmc_first_above(const double *sums, int64_t n_rows, int64_t row, double u)
{
    for (; row + 16 <= n_rows; row += 16) {
        int64_t passed = 0;
        _Pragma("GCC unroll 1")   /* or else it is not vectorised */
        for (int r = 0; r < 16; r++) passed += sums[row + r] <= u;
        if (passed < 16) return row + passed;
    }
    while (sums[row] <= u) row++;
    return row;
}

/* The uniforms of n <= 2 SGMC_BLOCKS weighted rows, from a block on. There may be one more. */
SGMC_INLINE void sgmc_row_uniforms(uint64_t key, uint32_t chain, int64_t block, int64_t n, double *u)
{
    sgmc_blocks blocks;
    sgmc_draw_along(&blocks, (n + 1) / 2, key, SGMC_STREAM_ROWS, chain, block);
    for (int64_t b = 0; b < (n + 1) / 2; b++) {
        u[2 * b] = sgmc_remainder(blocks.word[0][b], blocks.word[1][b], 1);
        u[2 * b + 1] = sgmc_remainder(blocks.word[2][b], blocks.word[3][b], 1);
    }
}

SGMC_INLINE const int64_t *sgmc_guide_entry(const sgmc_batches *batches, double u)
{
    return batches->guide + (int64_t)(u * batches->n_guide);
}

SGMC_INLINE void sgmc_prefetch_sums(const sgmc_batches *batches, int64_t row)
{
    for (int line = 0; line < 3; line++) __builtin_prefetch(batches->sums + row + 8 * line - 1);
}

/* The first n rows from batch `index` on, and their factors, by inverting their cumulative sums. If
 * n is more than one batch, the size must be even. */
SGMC_APART void sgmc_fill_by_sums(const sgmc_batches *shared, uint64_t key, uint32_t chain,
                                  int64_t index, int64_t n, int64_t *__restrict rows, sgmc_output scale)
{
    const sgmc_batches batches = *shared;
    double u[2 * SGMC_BLOCKS];
    for (int64_t done = 0; done < n; done += 2 * SGMC_BLOCKS, rows += 2 * SGMC_BLOCKS) {
        const int64_t count = sgmc_min(n - done, 2 * SGMC_BLOCKS);
        sgmc_row_uniforms(key, chain, index * ((batches.size + 1) / 2) + done / 2, count, u);
        for (int64_t i = 0; i < count; i++) rows[i] = *sgmc_guide_entry(&batches, u[i]);
        for (int64_t i = 0; i < count; i++) {
            const int64_t row = rows[i] = sgmc_first_above(batches.sums, batches.n_rows, rows[i], u[i]);
            u[i] = batches.sums[row] - (row ? batches.sums[row - 1] : 0);
        }
        for (int64_t i = 0; i < count; i++) scale[done + i] = (sgmc_real)(1 / (u[i] * batches.size));
    }
}

/* Turn slots into rows. The last slot stands for all the rows that are not heavy, evenly. */
SGMC_APART void sgmc_name_slots(const sgmc_batches *batches, uint64_t key, uint32_t chain,
                                int64_t index, int64_t *rows, sgmc_real *scale)
{
    const int64_t light = batches->n_rows - batches->n_heavy, size = batches->size - batches->n_exact;
    for (int64_t i = 0; i < size; i++) {
        if (rows[i] < batches->n_heavy) {
            rows[i] = batches->heavy[rows[i]];
            continue;
        }
        int64_t block = ((int64_t)1 << 62) + index * size + i;
        sgmc_block words = sgmc_philox(key, chain, SGMC_STREAM_ROWS, block);
        int64_t rank = sgmc_below(words.word[0], words.word[1], light), passed = 0;
        for (int64_t end = batches->n_heavy; passed < end;) {
            int64_t middle = (passed + end) / 2;
            if (batches->heavy[middle] - middle <= rank) passed = middle + 1;
            else end = middle;
        }
        rows[i] = rank + passed;
        scale[i] *= (sgmc_real)light;
    }
}

SGMC_INLINE void sgmc_scale_four(int64_t *rows, const uint32_t *words, uint32_t n_rows)
{
#ifdef __AVX2__
    __m256i wide = _mm256_cvtepu32_epi64(_mm_loadu_si128((const __m128i *)words));
    wide = _mm256_mul_epu32(wide, _mm256_set1_epi64x(n_rows));
    _mm256_storeu_si256((__m256i *)rows, _mm256_srli_epi64(wide, 32));
#else
    for (int i = 0; i < 4; i++) rows[i] = (uint64_t)words[i] * n_rows >> 32;
#endif
}

/* Word q of a batch's block b makes the row at place q * blocks + b. What a batch writes beyond
 * its size, the next one replaces. */
static void sgmc_fill_from_few(const sgmc_batches *batches, uint64_t key, uint32_t chain,
                               int64_t index, int64_t count, int64_t *__restrict rows)
{
    const int64_t size = batches->size, quarter = (size + 3) / 4;
    const uint32_t n_rows = (uint32_t)batches->n_rows;
    sgmc_blocks blocks;
    for (int64_t done = 0; done < quarter; done += SGMC_BLOCKS) {
        const int64_t n = sgmc_min(quarter - done, SGMC_BLOCKS);
        sgmc_draw_along(&blocks, count * n, key, SGMC_STREAM_ROWS, chain, index * quarter + done);
        for (int64_t k = 0, b = 0; k < count; k++) {
            int64_t *to = rows + k * size + done;
            for (; b + 4 <= (k + 1) * n; b += 4, to += 4)
                for (int q = 0; q < 4; q++)
                    sgmc_scale_four(to + q * quarter, blocks.word[q] + b, n_rows);
            for (; b < (k + 1) * n; b++, to++)
                for (int q = 0; q < 4; q++)
                    to[q * quarter] = (uint64_t)blocks.word[q][b] * n_rows >> 32;
        }
    }
}

SGMC_INLINE int sgmc_is_few(const sgmc_batches *batches)
{
    return batches->scheme == SGMC_REPLACEMENT && batches->n_rows <= SGMC_FEW_ROWS;
}

SGMC_APART const int64_t *sgmc_draw_batch(const sgmc_batches *batches, sgmc_row_window *window,
                                          uint64_t key, uint32_t chain, int64_t index, int64_t *rows,
                                          sgmc_real *scale)
{
    const int64_t size = batches->size;
    if (batches->given_rows) {
        int64_t at = (chain - batches->given_chain) * batches->given_count;
        at = (at + index - batches->given_first) * size;
        memcpy(scale, batches->given_scale + at, size * sizeof *scale);
        return batches->given_rows + at;
    }
    if (batches->scheme == SGMC_SUBSET) {
        sgmc_fill_permuted(batches, sgmc_philox(key, chain, SGMC_STREAM_ROWS, index), 0, size, rows);
    } else if (batches->scheme == SGMC_SHUFFLE || sgmc_is_few(batches)) {
        int64_t count = 1;
        if (2 * size <= SGMC_AHEAD) {
            count = SGMC_AHEAD / sgmc_round_up(size, 4), rows = window->rows;
            window->first = index, window->end = index + count, window->chain = chain;
        }
        if (sgmc_is_few(batches))
            sgmc_fill_from_few(batches, key, chain, index, count, rows);
        else
            sgmc_fill_epochs(batches, key, chain, index * size, count * size, rows);
    } else if (batches->sums) {
        sgmc_fill_by_sums(batches, key, chain, index, size, rows, scale);
    } else {
        const int64_t n = batches->n_exact;
        for (int64_t i = 0; i < n; i++) rows[i] = batches->exact[i], scale[i] = 1;
        sgmc_fill_independent(batches, key, chain, index, rows + n, scale + n);
        if (batches->heavy) sgmc_name_slots(batches, key, chain, index, rows + n, scale + n);
    }
    return rows;
}

/* The rows of a chain's gradient number `index`, in `rows` or elsewhere. Only weighted rows write
 * `scale`; for the others it is always n_rows / size. Both need room for three values more. */
SGMC_INLINE const int64_t *sgmc_find_batch(const sgmc_batches *batches, sgmc_row_window *window,
                                           uint64_t key, uint32_t chain, int64_t index, int64_t *rows,
                                           sgmc_real *scale)
{
    if (index >= window->first && index < window->end && chain == window->chain)
        return window->rows + (index - window->first) * batches->size;
    return sgmc_draw_batch(batches, window, key, chain, index, rows, scale);
}

/* The same, always in `rows`. */
static void sgmc_fill_batch(const sgmc_batches *batches, sgmc_row_window *window, uint64_t key,
                            uint32_t chain, int64_t index, int64_t *rows, sgmc_real *scale)
{
    const int64_t *found = sgmc_find_batch(batches, window, key, chain, index, rows, scale);
    if (found != rows) memcpy(rows, found, batches->size * sizeof *rows);
}

#endif
