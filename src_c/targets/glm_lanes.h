/* The regression kernel for a few chains, which share each read of the rows and of the Hessian.
 * Each chain does the arithmetic that it would do alone, so its bits do not depend on the tile. */
#ifndef SGMC_GLM_LANES_H
#define SGMC_GLM_LANES_H

#include "glm.h"

/* The chains take turns on this many bytes of rows, which stay in a core's own cache. */
#define SGMC_SHARED_BYTES (1 << 16)

SGMC_INLINE int64_t sgmc_glm_dim(const sgmc_glm *glm)
{
    return glm->predictors * glm->X.columns + glm->has_scale;
}

SGMC_INLINE int64_t sgmc_glm_vector_bytes(const sgmc_glm *glm)
{
    return sgmc_round_up((sgmc_glm_dim(glm) + 16) * sizeof(sgmc_real), 64);
}

/* A lane's workspace, its point and its gradient. */
SGMC_INLINE int64_t sgmc_glm_lane_bytes(const sgmc_glm *glm)
{
    return sgmc_round_up(sgmc_glm_scratch_bytes(glm), 64) + 2 * sgmc_glm_vector_bytes(glm);
}

/* The lanes' own parts come first, so a lone chain finds its workspace where it always does. */
SGMC_INLINE int64_t sgmc_glm_lanes_bytes(const sgmc_glm *glm)
{
    return SGMC_GLM_LANES * (sgmc_glm_lane_bytes(glm) + 2 * sgmc_glm_vector_bytes(glm));
}

SGMC_INLINE void sgmc_take_lane(sgmc_output to, sgmc_input tile, int64_t dim, int64_t lanes)
{
    for (int64_t j = 0; j < dim; j++) to[j] = tile[j * lanes];
}

SGMC_INLINE void sgmc_put_lane(sgmc_output tile, sgmc_input from, int64_t dim, int64_t lanes)
{
    for (int64_t j = 0; j < dim; j++) tile[j * lanes] = from[j];
}

/* The request that lane l would make alone. */
SGMC_INLINE sgmc_request sgmc_lane_request(const sgmc_glm *glm, const sgmc_request *tile, int64_t l)
{
    sgmc_request own = *tile;
    char *end = (char *)tile->scratch + (l + 1) * sgmc_glm_lane_bytes(glm);
    sgmc_real *x = (sgmc_real *)(end - 2 * sgmc_glm_vector_bytes(glm));
    SGMC_WITH_LANES(tile->lanes, sgmc_take_lane, x, tile->x + l, sgmc_glm_dim(glm));
    own.lanes = 1, own.x = x, own.gradient = (sgmc_real *)(end - sgmc_glm_vector_bytes(glm));
    own.scratch = end - sgmc_glm_lane_bytes(glm);
    own.rows += l * tile->batch, own.row_scale += l * tile->batch;
    if (own.log_density) own.log_density += l;
    return own;
}

/* Each lane has a batch of its own, or they all take turns on stretches of the data. */
static void sgmc_sum_in_turns(sgmc_pass *passes, const sgmc_request *own, int64_t lanes)
{
    const int64_t count = sgmc_glm_count(passes->glm, own);
    const int64_t shared = sgmc_round_up(1 + SGMC_SHARED_BYTES / sgmc_row_bytes(&passes->X), SGMC_ROWS);
    const int64_t turn = own->batch ? count : shared;
    for (int64_t first = 0; first < count; first += turn)
        for (int64_t l = 0; l < lanes; l++) {
            sgmc_pass pass = passes[l];
            pass.narrow = 0;
            sgmc_glm_sum_rows(&pass, own + l, first, sgmc_min(first + turn, count));
            passes[l].flushed = pass.flushed;
        }
}

/* One value in each lane. A tile with fewer chains has zeros in the rest. */
typedef sgmc_four sgmc_lanes;

/* Hand each lane its share of the `partial` sums. */
static void sgmc_deal_partials(sgmc_pass *passes, int64_t lanes, sgmc_lanes *partial)
{
    for (int64_t k = 0; k < passes->predictors; k++)
        for (int64_t j = 0; j < passes->X.columns; j++, partial++) {
            for (int64_t l = 0; l < lanes; l++) passes[l].w->partial[k * passes->padded + j] = (*partial)[l];
            *partial = (sgmc_lanes){0};
        }
}

/* All of a sparse matrix, with SIMD across the lanes, since a row's own entries lie apart. */
static void sgmc_sum_across_lanes(sgmc_pass *passes, int64_t lanes, sgmc_lanes *__restrict beta,
                                  sgmc_lanes *__restrict partial)
{
    const sgmc_design design = passes->X, *X = &design;
    const int64_t predictors = passes->predictors;
    for (int64_t k = 0, at = 0; k < predictors; k++)
        for (int64_t j = 0; j < X->columns; j++, at++) {
            beta[at] = partial[at] = (sgmc_lanes){0};
            for (int64_t l = 0; l < lanes; l++) beta[at][l] = passes[l].w->beta[k * passes->padded + j];
        }
    for (int64_t start = 0; start < X->n_rows; start += SGMC_ROWS) {
        const int64_t n = sgmc_min(X->n_rows - start, SGMC_ROWS), padded = sgmc_padded_rows(n);
        int64_t rows[SGMC_ROWS];
        sgmc_lanes values[SGMC_ROWS] = {0};
        for (int64_t i = 0; i < SGMC_ROWS; i++) rows[i] = sgmc_min(start + i, X->n_rows - 1);
        for (int64_t at = 0; at < predictors; at++) {
            const sgmc_lanes *own = beta + at * X->columns;
            for (int64_t i = 0; i < padded; i++) {
                sgmc_lanes sum = {0};
                SGMC_EACH_ENTRY(X, rows[i], sgmc_add_times(&sum, value, own + column))
                values[i] = sum;
            }
            for (int64_t l = 0; l < lanes; l++)
                for (int64_t i = 0; i < SGMC_ROWS; i++)
                    passes[l].w->scores.eta[at * SGMC_ROWS + i] = values[i][l];
        }
        for (int64_t l = 0; l < lanes; l++) {
            passes[l].w->scores.n = padded;
            sgmc_glm_gather(passes + l, rows, passes[l].w->ones, n, padded);
            sgmc_glm_score(passes->glm, &passes[l].w->scores, rows, padded);
        }
        for (int64_t at = 0; at < predictors; at++) {
            sgmc_lanes *own = partial + at * X->columns;
            for (int64_t l = 0; l < lanes; l++)
                for (int64_t i = 0; i < SGMC_ROWS; i++)
                    values[i][l] = passes[l].w->scores.score[at * SGMC_ROWS + i];
            for (int64_t i = 0; i < padded; i++) {
                const sgmc_lanes score = values[i];
                SGMC_EACH_ENTRY(X, rows[i], sgmc_add_times(own + column, value, &score))
            }
        }
        if (!sgmc_glm_is_due(passes, start)) continue;
        sgmc_deal_partials(passes, lanes, partial);
        for (int64_t l = 0; l < lanes; l++) sgmc_glm_flush(passes + l, 0);
        passes->flushed = start;
    }
    sgmc_deal_partials(passes, lanes, partial);
    for (int64_t l = 0; l < lanes && passes->flushed; l++) sgmc_glm_flush(passes + l, 1);
}

static int sgmc_glm_lanes(void *data, const sgmc_request *request)
{
    const sgmc_glm *glm = data;
    const int64_t lanes = request->lanes;
    if (lanes == 1) return sgmc_glm_any(data, request);
    sgmc_request own[SGMC_GLM_LANES];
    sgmc_pass passes[SGMC_GLM_LANES];
    sgmc_glm_work *w[SGMC_GLM_LANES];
    for (int64_t l = 0; l < lanes; l++) {
        own[l] = sgmc_lane_request(glm, request, l);
        passes[l] = sgmc_glm_begin(glm, own + l, 0, sgmc_is_large(&glm->X));
        w[l] = passes[l].w;
    }
    char *spare = (char *)request->scratch + SGMC_GLM_LANES * sgmc_glm_lane_bytes(glm);
    sgmc_real *first = (sgmc_real *)spare;
    sgmc_real *second = (sgmc_real *)(spare + SGMC_GLM_LANES * sgmc_glm_vector_bytes(glm));
    if (glm->X.indptr && !request->batch)
        sgmc_sum_across_lanes(passes, lanes, (sgmc_lanes *)first, (sgmc_lanes *)second);
    else
        sgmc_sum_in_turns(passes, own, lanes);
    for (int64_t l = 0; l < lanes; l++) {
        sgmc_glm_end(passes + l, own + l);
        sgmc_glm_finish(glm, w[l], own + l, 0);
        SGMC_WITH_LANES(lanes, sgmc_put_lane, request->gradient + l, own[l].gradient, sgmc_glm_dim(glm));
    }
    if (request->batch && glm->expansion.order)
        SGMC_WITH_LANES(lanes, sgmc_add_expansion, glm, w, request->x, request->gradient, first, second);
    return 1;
}

#endif
