/* The hash by which a stored run knows its data. */
#ifndef SGMC_ROW_HASHES_H
#define SGMC_ROW_HASHES_H

#include "real.h"

/* The output function of SplitMix64. */
SGMC_INLINE uint64_t sgmc_mix(uint64_t z)
{
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

/* As sgmc/_store/identity.py states it. `keys` is space for `width` numbers. */
static uint64_t sgmc_hash_rows(const uint32_t *words, int64_t n, int64_t width, uint64_t first,
                               uint64_t *keys)
{
    uint64_t total = 0;
    for (int64_t j = 0; j < width; j++) keys[j] = sgmc_mix(j + 1) | 1;
    for (int64_t i = 0; i < n; i++, words += width) {
        uint64_t sum = (first + i) * 0x9E3779B97F4A7C15u;
        for (int64_t j = 0; j < width; j += 16) __builtin_prefetch(words + j + 1024);
        for (int64_t j = 0; j < width; j++) sum += words[j] * keys[j];
        total += sgmc_mix(sum);
    }
    return total;
}

#endif
