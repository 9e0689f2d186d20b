/* Philox words and normals, many at a time. */
#ifndef SGMC_NOISE_H
#define SGMC_NOISE_H

#include "philox.h"
#include "vector.h"

#define SGMC_BLOCKS 64

/* Word q of block i stands at word[q][i]. */
typedef struct {
    uint32_t word[4][SGMC_BLOCKS] __attribute__((aligned(SGMC_VECTOR_BYTES)));
} sgmc_blocks;

/* Fill n blocks, and the rest of their last group: consecutive ones of one chain, or if
 * `across`, the same block of consecutive chains. */
#ifdef __AVX2__
/* Each word rides in the low half of a 64-bit lane, where the multiplier wants it. The high halves
 * hold rubbish that nothing reads. */
typedef uint64_t sgmc_words __attribute__((vector_size(SGMC_VECTOR_BYTES)));

SGMC_INLINE sgmc_words sgmc_multiply_words(sgmc_words words, uint32_t factor)
{
#ifdef __AVX512F__
    return (sgmc_words)_mm512_mul_epu32((__m512i)words, _mm512_set1_epi64(factor));
#else
    return (sgmc_words)_mm256_mul_epu32((__m256i)words, _mm256_set1_epi64x(factor));
#endif
}

SGMC_INLINE sgmc_words sgmc_keyed(sgmc_words words, sgmc_words key)
{
    words ^= key;
#ifndef __AVX512F__
    /* Left alone, the compiler moves this xor behind the product's latency. AVX-512 makes one
     * operation of it and the next. */
    __asm__("" : "+x"(words));
#endif
    return words;
}

/* The groups from block i on. A group's even and odd blocks take a register each. */
SGMC_INLINE void sgmc_draw_groups(sgmc_blocks *blocks, int64_t i, uint64_t key, uint32_t stream,
                                  uint32_t chain, uint64_t block, const int across, const int groups)
{
    const sgmc_words zeros = {0}, fixed = zeros + (across ? block : chain);
    sgmc_words c[4][4], evens = zeros, k0 = zeros + key, k1 = zeros + (key >> 32);
    for (int lane = 0; lane < SGMC_GROUP / 2; lane++) evens[lane] = 2 * lane;
    for (int r = 0; r < 2 * groups; r++) {
        const sgmc_words moving = (evens + (r / 2 * SGMC_GROUP + r % 2)) + (i + (across ? chain : block));
        c[r][0] = across ? fixed : moving;
        c[r][1] = c[r][0] >> 32;
        c[r][2] = across ? moving : fixed;
        c[r][3] = zeros + stream;
    }
    SGMC_UNROLL
    for (int round = 0; round < 10; round++) {
        for (int r = 0; r < 2 * groups; r++) {
            const sgmc_words left = sgmc_multiply_words(c[r][0], SGMC_PHILOX_M0);
            const sgmc_words right = sgmc_multiply_words(c[r][2], SGMC_PHILOX_M1);
            c[r][0] = (right >> 32) ^ sgmc_keyed(c[r][1], k0);
            c[r][2] = (left >> 32) ^ sgmc_keyed(c[r][3], k1);
            c[r][1] = right;
            c[r][3] = left;
        }
        k0 += SGMC_PHILOX_W0;
        k1 += SGMC_PHILOX_W1;
    }
    for (int r = 0; r < 2 * groups; r += 2, i += SGMC_GROUP)
        for (int q = 0; q < 4; q++) {
            const sgmc_words both = (c[r][q] & UINT32_MAX) | c[r + 1][q] << 32;
            memcpy(blocks->word[q] + i, &both, sizeof both);
        }
}

SGMC_INLINE void sgmc_draw_blocks(sgmc_blocks *blocks, int64_t n, uint64_t key, uint32_t stream,
                                  uint32_t chain, uint64_t block, const int across)
{
    int64_t i = 0;
    /* Each round waits for the last, so a second group costs little. */
    for (; i + SGMC_GROUP < n; i += 2 * SGMC_GROUP)
        sgmc_draw_groups(blocks, i, key, stream, chain, block, across, 2);
    for (; i < n; i += SGMC_GROUP) sgmc_draw_groups(blocks, i, key, stream, chain, block, across, 1);
}
#else
SGMC_INLINE void sgmc_draw_blocks(sgmc_blocks *blocks, int64_t n, uint64_t key, uint32_t stream,
                                  uint32_t chain, uint64_t block, const int across)
{
    for (int64_t i = 0; i < sgmc_whole_vectors(n); i++) {
        sgmc_block out = sgmc_philox(key, chain + (uint32_t)i * across, stream, block + i * !across);
        for (int q = 0; q < 4; q++) blocks->word[q][i] = out.word[q];
    }
}
#endif

/* Philox needs every register. Inlined, it would lose some to its caller's constants. */
SGMC_APART void sgmc_draw_along(sgmc_blocks *blocks, int64_t n, uint64_t key, uint32_t stream,
                                uint32_t chain, uint64_t first_block)
{
    sgmc_draw_blocks(blocks, n, key, stream, chain, first_block, 0);
}

SGMC_APART void sgmc_draw_across(sgmc_blocks *blocks, int64_t n, uint64_t key, uint32_t stream,
                                 uint32_t first_chain, uint64_t block)
{
    sgmc_draw_blocks(blocks, n, key, stream, first_chain, block, 1);
}

/* Write normal q of block i to out[q * stride + i], for n in whole groups. */
SGMC_APART void sgmc_to_normals(const sgmc_blocks *blocks, int64_t n, float *out, int64_t stride)
{
    n &= -SGMC_GROUP;
    for (int q = 0; q < 4; q += 2) {
        float *__restrict first = out + q * stride, *__restrict second = first + stride;
        /* In one loop, the chain of dependent operations is too long for the processor to overlap. */
        for (int64_t i = 0; i < n; i++) first[i] = sgmc_radius_squared(blocks->word[q][i]);
        for (int64_t i = 0; i < n; i++)
            sgmc_on_circle(first[i], blocks->word[q][i], blocks->word[q + 1][i], first + i, second + i);
    }
}

/* The normals of all SGMC_BLOCKS blocks, from z[normal][block] into the order of their stream. */
SGMC_INLINE void sgmc_interleave(float *__restrict out, const float *z)
{
#ifdef __AVX2__
    for (int b = 0; b < SGMC_BLOCKS; b += 8, out += 32) {
        __m256 m[4], pair[4];
        for (int q = 0; q < 4; q++) m[q] = _mm256_loadu_ps(z + q * SGMC_BLOCKS + b);
        for (int q = 0; q < 4; q += 2) {
            pair[q] = _mm256_unpacklo_ps(m[q], m[q + 1]);
            pair[q + 1] = _mm256_unpackhi_ps(m[q], m[q + 1]);
        }
        for (int half = 0; half < 2; half++) {
            const __m256 even = _mm256_shuffle_ps(pair[half], pair[half + 2], 0x44);
            const __m256 odd = _mm256_shuffle_ps(pair[half], pair[half + 2], 0xEE);
            _mm256_storeu_ps(out + 8 * half, _mm256_permute2f128_ps(even, odd, 0x20));
            _mm256_storeu_ps(out + 8 * half + 16, _mm256_permute2f128_ps(even, odd, 0x31));
        }
    }
#else
    for (int b = 0; b < SGMC_BLOCKS; b++)
        for (int q = 0; q < 4; q++) out[4 * b + q] = z[q * SGMC_BLOCKS + b];
#endif
}

SGMC_INLINE void sgmc_fill_lane(float *__restrict out, int64_t stride, uint64_t key, uint32_t stream,
                                uint32_t chain, uint64_t first, int64_t count)
{
    sgmc_blocks blocks;
    float z[4 * SGMC_BLOCKS];
    for (int64_t done = 0; done < count; done += SGMC_BLOCKS) {
        int64_t n = sgmc_min(count - done, SGMC_BLOCKS);
        sgmc_draw_along(&blocks, n, key, stream, chain, first + done);
        sgmc_to_normals(&blocks, sgmc_whole_vectors(n), z, SGMC_BLOCKS);
        float *to = out + 4 * done * stride;
        if (stride == 1 && n == SGMC_BLOCKS)
            sgmc_interleave(to, z);
        else
            for (int64_t b = 0; b < n; b++)
                for (int q = 0; q < 4; q++) to[(4 * b + q) * stride] = z[q * SGMC_BLOCKS + b];
    }
}

/* Normals 4 * first to 4 * (first + count) of each lane's stream, as out[normal][lane]. Full
 * vectors of lanes are filled across chains, and the rest along their streams. */
static void sgmc_fill_normals(float *__restrict out, uint64_t key, uint32_t stream, uint32_t chain,
                              int64_t lanes, uint64_t first, int64_t count)
{
    if (lanes == 1) {
        sgmc_fill_lane(out, 1, key, stream, chain, first, count);
        return;
    }
    sgmc_blocks blocks;
    const int64_t whole = lanes & -SGMC_GROUP;
    for (int64_t lane = 0; lane < whole; lane += SGMC_BLOCKS)
        for (int64_t b = 0, n = sgmc_min(whole - lane, SGMC_BLOCKS); b < count; b++) {
            sgmc_draw_across(&blocks, n, key, stream, chain + (uint32_t)lane, first + b);
            sgmc_to_normals(&blocks, n, out + 4 * b * lanes + lane, lanes);
        }
    for (int64_t lane = whole; lane < lanes; lane++)
        sgmc_fill_lane(out + lane, lanes, key, stream, chain + (uint32_t)lane, first, count);
}

/* One uniform a lane: the first word of a block. */
static void sgmc_fill_uniforms(double *out, uint64_t key, uint32_t stream, uint32_t chain,
                               int64_t lanes, uint64_t block)
{
    sgmc_blocks blocks;
    for (int64_t lane = 0; lane < lanes; lane += SGMC_BLOCKS) {
        int64_t n = sgmc_min(lanes - lane, SGMC_BLOCKS);
        sgmc_draw_across(&blocks, n, key, stream, chain + (uint32_t)lane, block);
        for (int64_t i = 0; i < n; i++) out[lane + i] = sgmc_uniform(blocks.word[0][i]);
    }
}

/* The same for a lone chain, from blocks [first, end) drawn ahead. */
typedef struct {
    uint32_t words[SGMC_BLOCKS];
    int64_t first, end;
} sgmc_uniform_window;

SGMC_APART void sgmc_move_uniforms(sgmc_uniform_window *window, uint64_t key, uint32_t stream,
                                   uint32_t chain, int64_t block)
{
    sgmc_blocks blocks;
    sgmc_draw_along(&blocks, SGMC_BLOCKS, key, stream, chain, block);
    memcpy(window->words, blocks.word[0], sizeof window->words);
    window->first = block, window->end = block + SGMC_BLOCKS;
}

SGMC_INLINE double sgmc_take_uniform(sgmc_uniform_window *window, uint64_t key, uint32_t stream,
                                     uint32_t chain, int64_t block)
{
    if (block < window->first || block >= window->end)
        sgmc_move_uniforms(window, key, stream, chain, block);
    return sgmc_uniform(window->words[block - window->first]);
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

/* How many indices in a row the window holds, from the one just taken up to `end`. */
SGMC_INLINE int64_t sgmc_ready(const sgmc_window *window, int64_t index, int64_t end, int64_t dim)
{
    return (end * dim <= window->end ? end : window->end / dim) - index;
}

#endif
