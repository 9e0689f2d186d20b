/* The interface between a target and the sampling loops. */
#ifndef SGMC_H
#define SGMC_H

#include "real.h"

#define SGMC_TARGET_VERSION 1

/* One request for gradients, for a tile of `lanes` chains.
 * Coordinate j of lane l stands at [j * lanes + l]. */
typedef struct {
    int64_t lanes;
    const sgmc_real *x;
    sgmc_real *gradient;        /* out: the gradient of the log density */
    double *log_density;        /* out: one value a lane; NULL when not wanted */
    const float *noise;         /* standard normals shaped like x, if the target is noisy */
    int64_t batch;              /* rows a lane; 0 means all the data */
    const int64_t *rows;        /* row i of lane l stands at [l * batch + i] */
    const sgmc_real *row_scale; /* 1 / (batch * probability) of each of those rows */
    void *scratch;              /* scratch_bytes, private to this tile, zero at first */
    uint64_t key;               /* with the next two, addresses a target's own random numbers */
    int64_t chain;              /* the number of lane 0's chain */
    int64_t index;              /* the number of this gradient */
} sgmc_request;

typedef struct {
    int32_t version;
    int32_t noisy;
    int64_t dim;
    int64_t max_lanes;
    int64_t scratch_bytes;
    void *data;
    /* Called without the GIL, from any thread. Returns 0 on failure. */
    int (*evaluate)(void *data, const sgmc_request *request);
    /* Optional, in one dimension: the same gradient, by value. A lone scalar chain is bound by
     * latency, and most of that is x and the gradient passing through memory. */
    sgmc_real (*scalar_gradient)(void *data, sgmc_real x, float noise);
} sgmc_target;

#endif
