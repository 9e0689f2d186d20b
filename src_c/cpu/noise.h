/* Philox words and normals, many at a time. */
#ifndef SGMC_NOISE_H
#define SGMC_NOISE_H

#include "philox.h"
#include "vector.h"

#define SGMC_BLOCKS 64

/* Word q of block i stands at word[q][i]. */
typedef struct {
    uint32_t word[4][SGMC_BLOCKS] __attribute__((aligned(32)));
} sgmc_blocks;

SGMC_INLINE void sgmc_set_counter(sgmc_blocks *blocks, int64_t i, uint32_t chain, uint64_t block)
{
    blocks->word[0][i] = (uint32_t)block;
    blocks->word[1][i] = (uint32_t)(block >> 32);
    blocks->word[2][i] = chain;
}

/* Replace the first n counters, a multiple of 16, by their random words. */
#ifdef __AVX2__
static void sgmc_encrypt(sgmc_blocks *blocks, int64_t n, uint64_t key, uint32_t stream)
{
    /* Each word rides in the low half of a 64-bit lane, where the multiplier wants it. The high
     * halves hold rubbish that nothing reads. Even and odd blocks take a register each. */
    const __m256i m0 = _mm256_set1_epi64x(SGMC_PHILOX_M0), m1 = _mm256_set1_epi64x(SGMC_PHILOX_M1);
    __m256i k0[10], k1[10];
    for (uint32_t round = 0; round < 10; round++) {
        k0[round] = _mm256_set1_epi32((int)((uint32_t)key + round * SGMC_PHILOX_W0));
        k1[round] = _mm256_set1_epi32((int)((uint32_t)(key >> 32) + round * SGMC_PHILOX_W1));
    }
    for (int64_t i = 0; i < n; i += 16) {
        __m256i c[4][4];
        for (int set = 0; set < 4; set++) {
            for (int q = 0; q < 3; q++) {
                __m256i words = _mm256_load_si256((__m256i *)(blocks->word[q] + i + set / 2 * 8));
                c[set][q] = set & 1 ? _mm256_srli_epi64(words, 32) : words;
            }
            c[set][3] = _mm256_set1_epi32((int)stream);
        }
        SGMC_UNROLL
        for (int round = 0; round < 10; round++)
            for (int set = 0; set < 4; set++) {
                __m256i left = _mm256_mul_epu32(c[set][0], m0);
                __m256i right = _mm256_mul_epu32(c[set][2], m1);
                c[set][0] = _mm256_srli_epi64(right, 32) ^ (c[set][1] ^ k0[round]);
                c[set][2] = _mm256_srli_epi64(left, 32) ^ (c[set][3] ^ k1[round]);
                c[set][1] = right;
                c[set][3] = left;
            }
        for (int set = 0; set < 4; set += 2)
            for (int q = 0; q < 4; q++)
                _mm256_store_si256(
                    (__m256i *)(blocks->word[q] + i + set * 4),
                    _mm256_blend_epi32(c[set][q], _mm256_slli_epi64(c[set + 1][q], 32), 0xAA));
    }
}
#else
static void sgmc_encrypt(sgmc_blocks *blocks, int64_t n, uint64_t key, uint32_t stream)
{
    for (int64_t i = 0; i < n; i++) {
        uint64_t block = (uint64_t)blocks->word[1][i] << 32 | blocks->word[0][i];
        sgmc_block out = sgmc_philox(key, blocks->word[2][i], stream, block);
        for (int q = 0; q < 4; q++) blocks->word[q][i] = out.word[q];
    }
}
#endif

/* Set and encrypt `count` blocks from `first` on, for `lanes` chains each: at most SGMC_BLOCKS
 * in all. Lane l of block b lands at b * lanes + l. */
SGMC_INLINE void sgmc_draw_blocks(sgmc_blocks *blocks, uint64_t key, uint32_t stream,
                                  uint32_t chain, int64_t lanes, uint64_t first, int64_t count)
{
    int64_t n = sgmc_round_up(count * lanes, 16);
    if (lanes == 1) {
        for (int64_t b = 0; b < n; b++) sgmc_set_counter(blocks, b, chain, first + b);
    } else {
        for (int64_t b = 0; b < count; b++)
            for (int64_t l = 0; l < lanes; l++)
                sgmc_set_counter(blocks, b * lanes + l, chain + (uint32_t)l, first + b);
        for (int64_t i = count * lanes; i < n; i++) sgmc_set_counter(blocks, i, 0, 0);
    }
    sgmc_encrypt(blocks, n, key, stream);
}

/* Normals 4 * first to 4 * (first + count) of each lane's stream, as out[normal][lane]. */
static void sgmc_fill_normals(float *__restrict out, uint64_t key, uint32_t stream, uint32_t chain,
                              int64_t lanes, uint64_t first, int64_t count)
{
    sgmc_blocks blocks;
    float z[4][SGMC_BLOCKS];
    for (int64_t lane = 0; lane < lanes; lane += SGMC_BLOCKS) {
        int64_t width = sgmc_min(lanes - lane, SGMC_BLOCKS), depth = SGMC_BLOCKS / width;
        for (int64_t done = 0; done < count; done += depth) {
            int64_t n = sgmc_min(count - done, depth);
            sgmc_draw_blocks(&blocks, key, stream, chain + (uint32_t)lane, width, first + done, n);
            for (int64_t i = 0; i < sgmc_round_up(n * width, 16); i++) {
                sgmc_normal_pair(blocks.word[0][i], blocks.word[1][i], &z[0][i], &z[1][i]);
                sgmc_normal_pair(blocks.word[2][i], blocks.word[3][i], &z[2][i], &z[3][i]);
            }
            float *to = out + 4 * done * lanes + lane;
            if (lanes == 1)
                for (int64_t b = 0; b < n; b++)
                    for (int q = 0; q < 4; q++) to[4 * b + q] = z[q][b];
            else
                for (int64_t b = 0; b < n; b++)
                    for (int64_t l = 0; l < width; l++) {
                        to[(4 * b + 0) * lanes + l] = z[0][b * width + l];
                        to[(4 * b + 1) * lanes + l] = z[1][b * width + l];
                        to[(4 * b + 2) * lanes + l] = z[2][b * width + l];
                        to[(4 * b + 3) * lanes + l] = z[3][b * width + l];
                    }
        }
    }
}

/* One uniform a lane: the first word of a block. */
static void sgmc_fill_uniforms(double *out, uint64_t key, uint32_t stream, uint32_t chain,
                               int64_t lanes, uint64_t block)
{
    if (lanes == 1) {
        *out = sgmc_uniform(sgmc_philox(key, chain, stream, block).word[0]);
        return;
    }
    sgmc_blocks blocks;
    for (int64_t lane = 0; lane < lanes; lane += SGMC_BLOCKS) {
        int64_t width = sgmc_min(lanes - lane, SGMC_BLOCKS);
        sgmc_draw_blocks(&blocks, key, stream, chain + (uint32_t)lane, width, block, 1);
        for (int64_t l = 0; l < width; l++) out[lane + l] = sgmc_uniform(blocks.word[0][l]);
    }
}

/* A window on one stream of a tile, filled ahead so that small targets get full vectors. */
typedef struct {
    float *values;
    int64_t first, end, blocks;   /* it holds the normals [first, end) of every lane */
    int64_t lanes;
    uint64_t key;
    uint32_t stream, chain;
} sgmc_window;

/* The blocks in a window: about 8 KB, and enough for `dim` normals wherever they start. */
SGMC_INLINE int64_t sgmc_window_blocks(int64_t dim, int64_t lanes)
{
    int64_t needed = (dim + 6) / 4, ahead = 512 / lanes;
    return needed > ahead ? needed : ahead;
}

/* Normals index * dim to (index + 1) * dim of every lane. */
SGMC_INLINE const float *sgmc_take(sgmc_window *window, int64_t index, int64_t dim)
{
    int64_t start = index * dim;
    if (__builtin_expect(start < window->first || start + dim > window->end, 0)) {
        window->first = start / 4 * 4;
        window->end = window->first + 4 * window->blocks;
        sgmc_fill_normals(window->values, window->key, window->stream, window->chain,
                          window->lanes, start / 4, window->blocks);
    }
    return window->values + (start - window->first) * window->lanes;
}

#endif
