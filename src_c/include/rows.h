/* Turning random words into the rows of a minibatch. sgmc/_core/minibatch.py states the schemes. */
#ifndef SGMC_ROWS_H
#define SGMC_ROWS_H

#include "philox.h"

enum { SGMC_SHUFFLE, SGMC_SUBSET, SGMC_REPLACEMENT, SGMC_WEIGHTED };

/* A slot of Walker's alias table, with all that a draw needs on one cache line. */
typedef struct {
    double threshold;   /* keep the slot's own row when the uniform is below this */
    int64_t other;
    double scale[2];    /* 1 / probability of the own row, and of the other */
} sgmc_alias;

typedef struct {
    int32_t scheme;
    int64_t size, n_rows;
    uint32_t height, width;   /* the grid that a permutation acts on; it holds n_rows or more */
    const sgmc_alias *alias;
    const int64_t *exact;     /* the rows that begin every weighted batch, and count once each */
    int64_t n_exact;
    /* For data too large to load, on the CPU only: see DrawnBatches in sgmc/_core/minibatch.py. */
    const int64_t *heavy, *given_rows;
    const sgmc_real *given_scale;
    int64_t n_heavy, given_chain, given_first, given_count;
    /* In place of `alias`, on the CPU only: see Cumulative in the same file. */
    const double *sums;
    const int64_t *guide;
    int64_t n_guide;
} sgmc_batches;

/* Up to here one word makes an unweighted row, with probabilities even to 1 part in 65,536. */
#define SGMC_FEW_ROWS 65536

/* floor(n * bits / 2^64). With 32 bits, some of a billion rows would be a quarter likelier. */
SGMC_INLINE int64_t sgmc_below(uint32_t low, uint32_t high, int64_t n)
{
#ifdef __CUDACC_RTC__
    return (int64_t)__umul64hi((uint64_t)high << 32 | low, (uint64_t)n);
#else
    return (int64_t)(((unsigned __int128)((uint64_t)high << 32 | low) * (uint64_t)n) >> 64);
#endif
}

/* What sgmc_below rounds away: a uniform on [0, 1), all but independent of the row. */
SGMC_INLINE double sgmc_remainder(uint32_t low, uint32_t high, int64_t n)
{
    uint64_t fraction = ((uint64_t)high << 32 | low) * (uint64_t)n;
    return (double)(int64_t)(fraction >> 11) * (1. / 9007199254740992.);
}

/* A random order of the rows that needs no table: a Feistel network on the grid. Each round
 * moves one coordinate of a cell by a hash of the other. */
#define SGMC_FEISTEL_ROUNDS 8

SGMC_INLINE uint32_t sgmc_feistel(uint32_t moved, uint32_t side, uint32_t fixed, sgmc_block key,
                                  int round)
{
    uint32_t hash = (fixed + key.word[round & 1] + (uint32_t)round * SGMC_PHILOX_W0) * 0x85EBCA6Bu;
    hash = (hash ^ (hash >> 15)) * 0xC2B2AE35u;
    /* A float product scales the hash to the side. It vectorises, and rounds alike everywhere. */
    moved += (uint32_t)(int32_t)((float)(int32_t)(hash >> 8) * ((float)side * (1.f / 16777216)));
    return moved < moved - side ? moved : moved - side;
}

/* Send a cell through the network until it lands on a row. */
SGMC_INLINE int64_t sgmc_permute(const sgmc_batches *batches, sgmc_block key, int64_t cell)
{
    uint32_t down = (uint32_t)(cell / batches->width), across = (uint32_t)(cell % batches->width);
    do {
        for (int round = 0; round < SGMC_FEISTEL_ROUNDS; round += 2) {
            down = sgmc_feistel(down, batches->height, across, key, round);
            across = sgmc_feistel(across, batches->width, down, key, round + 1);
        }
        cell = (int64_t)down * batches->width + across;
    } while (cell >= batches->n_rows);
    return cell;
}

/* A final uniform rotation makes every row exactly as likely in every place of the order. */
SGMC_INLINE int64_t sgmc_rotate(int64_t row, sgmc_block key, int64_t n_rows)
{
    row += sgmc_below(key.word[2], key.word[3], n_rows);
    return row < n_rows ? row : row - n_rows;
}

#endif
