/* Normals by their position in a chain's stream. */
#pragma once

#include "arguments.cuh"

/* For threads that take scattered positions. */
struct Noise {
    uint64_t key;
    uint32_t chain, stream;

    SGMC_METHOD float at(int64_t position) const
    {
        const sgmc_block b = sgmc_philox(key, chain, stream, position >> 2);
        const bool late = position & 2;
        float first, second;
        sgmc_normal_pair(late ? b.word[2] : b.word[0], late ? b.word[3] : b.word[1], &first, &second);
        return position & 1 ? second : first;
    }
};

/* For a thread that takes neighbouring positions, and so can use all four normals of a block. */
struct KeptNoise {
    uint64_t key;
    uint32_t chain, stream;
    /* The low bits are enough to tell a block from the next one asked for, and cost half as much. */
    uint32_t held = 1;
    float z0 = 0, z1 = 0, z2 = 0, z3 = 0;

    SGMC_METHOD float at(int64_t position)
    {
        const uint32_t low = (uint32_t)position;
        if ((low & ~3u) != held) {
            held = low & ~3u;
            const sgmc_block b = sgmc_philox(key, chain, stream, position >> 2);
            sgmc_normal_pair(b.word[0], b.word[1], &z0, &z1);
            sgmc_normal_pair(b.word[2], b.word[3], &z2, &z3);
        }
        const float a = z0, b = z1, c = z2, d = z3;
        return low & 2 ? (low & 1 ? d : c) : (low & 1 ? b : a);
    }
};
