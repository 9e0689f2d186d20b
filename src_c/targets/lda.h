/* Latent Dirichlet allocation: the Gibbs step of one document, and the drift made from it.
 *
 * A topic's weight for a word stands at [word * topics + topic], so that a word's weights are
 * read together. Within a document all sums are in float, with topics padded to a multiple of 8. */
#ifndef SGMC_LDA_H
#define SGMC_LDA_H

#include "noise.h"
#include "sgmc.h"

#define SGMC_STREAM_GIBBS 16

typedef float sgmc_eight __attribute__((vector_size(32)));

typedef struct {
    const int64_t *indptr;
    const int32_t *words, *counts;
    int64_t documents, width, topics;
    int64_t most_words, most_tokens;   /* in one document */
    int64_t sweeps;
    double topic_prior, word_prior, least_weight;
} sgmc_lda;

typedef struct {
    int32_t word, topic;   /* the word's place in its document */
} sgmc_token;

typedef struct {
    sgmc_blocks blocks;
    uint64_t key, next_block;
    uint32_t chain, used;
    double *totals;        /* of each topic's weights */
    float *inverse_totals;
    sgmc_eight *seated;    /* the document's tokens in each topic */
    sgmc_eight *running;
    sgmc_eight *chances;   /* [word][topic]: the topic's probability of the word */
    sgmc_eight *expected;  /* [word][topic]: tokens, averaged over the later sweeps */
    sgmc_token *tokens;
} sgmc_gibbs;

static int64_t sgmc_lda_scratch_bytes(const sgmc_lda *lda)
{
    return 32 + 4 * sgmc_round_up(lda->topics, 8) * (5 + 2 * lda->most_words) + 8 * lda->most_tokens;
}

static void sgmc_open_gibbs(sgmc_gibbs *gibbs, const sgmc_lda *lda, const sgmc_real *x, void *scratch)
{
    const int64_t K = lda->topics, groups = (K + 7) / 8;
    gibbs->seated = (sgmc_eight *)sgmc_round_up((int64_t)scratch, 32);
    gibbs->running = gibbs->seated + groups;
    gibbs->inverse_totals = (float *)(gibbs->running + groups);
    gibbs->totals = (double *)(gibbs->running + 2 * groups);
    gibbs->chances = gibbs->running + 4 * groups;
    gibbs->expected = gibbs->chances + groups * lda->most_words;
    gibbs->tokens = (sgmc_token *)(gibbs->expected + groups * lda->most_words);
    double *__restrict totals = gibbs->totals;
    const sgmc_real least = (sgmc_real)lda->least_weight;
    memset(totals, 0, K * sizeof(double));
    for (int64_t word = 0; word < lda->width; word++, x += K)
        for (int64_t k = 0; k < K; k++) totals[k] += x[k] > least ? x[k] : least;
    for (int64_t k = 0; k < K; k++) gibbs->inverse_totals[k] = (float)(1 / totals[k]);
}

/* Each index owns 2^32 blocks of the chain's stream. */
SGMC_INLINE void sgmc_seek_gibbs(sgmc_gibbs *gibbs, uint64_t key, uint32_t chain, uint64_t index)
{
    gibbs->key = key, gibbs->chain = chain, gibbs->next_block = index << 32;
    gibbs->used = 4 * SGMC_BLOCKS;
}

SGMC_INLINE uint32_t sgmc_gibbs_word(sgmc_gibbs *gibbs)
{
    if (__builtin_expect(gibbs->used == 4 * SGMC_BLOCKS, 0)) {
        sgmc_draw_blocks(&gibbs->blocks, SGMC_BLOCKS, gibbs->key, SGMC_STREAM_GIBBS, gibbs->chain,
                         gibbs->next_block, 0);
        gibbs->next_block += SGMC_BLOCKS, gibbs->used = 0;
    }
    const uint32_t at = gibbs->used++;
    return gibbs->blocks.word[at / SGMC_BLOCKS][at % SGMC_BLOCKS];
}

/* Tokens are seated one by one in the first sweep, which needs them in random order. */
static int64_t sgmc_read_document(sgmc_gibbs *gibbs, const sgmc_lda *lda, const sgmc_real *x,
                                  int64_t first, int64_t n_words)
{
    const int64_t K = lda->topics, groups = (K + 7) / 8;
    const float least = (float)lda->least_weight, *inverse = gibbs->inverse_totals;
    int64_t length = 0;
    for (int64_t j = 0; j < n_words; j++) {
        const sgmc_real *weights = x + lda->words[first + j] * K;
        float *__restrict chances = (float *)(gibbs->chances + j * groups);
        gibbs->chances[(j + 1) * groups - 1] = (sgmc_eight){0};
        for (int64_t k = 0; k < K; k++)
            chances[k] = ((float)weights[k] > least ? (float)weights[k] : least) * inverse[k];
        for (int32_t repeat = 0; repeat < lda->counts[first + j]; repeat++) {
            const int64_t place = (uint64_t)sgmc_gibbs_word(gibbs) * ++length >> 32;
            gibbs->tokens[length - 1] = gibbs->tokens[place];
            gibbs->tokens[place] = (sgmc_token){(int32_t)j, 0};
        }
    }
    memset(gibbs->expected, 0, n_words * groups * sizeof(sgmc_eight));
    return length;
}

/* Whole vectors are updated, since a vector load stalls behind a store to one of its lanes. */
static const sgmc_eight sgmc_unit[8] = {{1},          {0, 1},          {0, 0, 1},
                                        {0, 0, 0, 1}, {0, 0, 0, 0, 1}, {0, 0, 0, 0, 0, 1},
                                        {0, 0, 0, 0, 0, 0, 1},         {0, 0, 0, 0, 0, 0, 0, 1}};

/* Draw each token's topic in proportion to (prior + seated) * chance. With a `credit`, also add
 * those probabilities to `expected`, which is less noisy than counting the draws. */
SGMC_INLINE void sgmc_sweep(sgmc_gibbs *gibbs, const sgmc_lda *lda, int64_t length,
                            const int reseat, const float credit)
{
    const int64_t groups = (lda->topics + 7) / 8;
    const float prior = (float)lda->topic_prior;
    sgmc_eight *seated = gibbs->seated, *running = gibbs->running;
    for (sgmc_token *token = gibbs->tokens; token < gibbs->tokens + length; token++) {
        const sgmc_eight *chances = gibbs->chances + token->word * groups;
        const float u = (float)(2 * (int32_t)(sgmc_gibbs_word(gibbs) >> 10) + 1) * 0x1p-23f;
        if (reseat) seated[token->topic >> 3] -= sgmc_unit[token->topic & 7];
        sgmc_eight sum = {0};
        for (int64_t g = 0; g < groups; g++) running[g] = sum += (seated[g] + prior) * chances[g];
        /* First a lane, then a group within it. Counting needs no branch that could be missed. */
        const float low = sum[0] + sum[1], half = low + (sum[2] + sum[3]);
        const float six = half + (sum[4] + sum[5]), total = six + (sum[6] + sum[7]);
        const float before[8] = {0, sum[0], low, low + sum[2], half, half + sum[4], six, six + sum[6]};
        if (credit) {
            sgmc_eight *expected = gibbs->expected + token->word * groups;
            const float scale = credit / total;
            for (int64_t g = 0; g < groups; g++) expected[g] += (seated[g] + prior) * chances[g] * scale;
        }
        const float point = u * total;
        int lane = 0, group = 0;
        SGMC_UNROLL
        for (int i = 1; i < 8; i++) lane += before[i] < point;
        for (int64_t g = 0; g < groups - 1; g++)
            group += ((float *)(running + g))[lane] < point - before[lane];
        token->topic = (int32_t)sgmc_min(8 * group + lane, lda->topics - 1);
        seated[token->topic >> 3] += sgmc_unit[token->topic & 7];
    }
}

/* Fill `expected` and `seated` for one document, and return its number of distinct words. */
static int64_t sgmc_gibbs_document(sgmc_gibbs *gibbs, const sgmc_lda *lda, const sgmc_real *x,
                                   int64_t document)
{
    const int64_t first = lda->indptr[document], n_words = lda->indptr[document + 1] - first;
    const int64_t length = sgmc_read_document(gibbs, lda, x, first, n_words);
    const int64_t kept = lda->sweeps / 2;
    memset(gibbs->seated, 0, (lda->topics + 7) / 8 * sizeof(sgmc_eight));
    sgmc_sweep(gibbs, lda, length, 0, 0);
    for (int64_t sweep = 1; sweep < lda->sweeps; sweep++)
        sgmc_sweep(gibbs, lda, length, 1, sweep < lda->sweeps - kept ? 0 : 1.f / kept);
    return n_words;
}

/* Add the document's expected tokens to `counts`, which is laid out as the weights are. */
static void sgmc_add_expected(const sgmc_gibbs *gibbs, const sgmc_lda *lda, int64_t document,
                              sgmc_real scale, sgmc_real *counts)
{
    const int64_t K = lda->topics, first = lda->indptr[document];
    for (int64_t j = 0; j < lda->indptr[document + 1] - first; j++) {
        const float *expected = (const float *)(gibbs->expected + j * ((K + 7) / 8));
        sgmc_output to = counts + lda->words[first + j] * K;
        for (int64_t k = 0; k < K; k++) to[k] += scale * expected[k];
    }
}

/* The drift: word_prior + (N/n) * expected tokens - weight. */
static int sgmc_lda_evaluate(void *data, const sgmc_request *request)
{
    const sgmc_lda *lda = data;
    const int64_t dim = lda->width * lda->topics, batch = request->batch;
    const sgmc_real prior = (sgmc_real)lda->word_prior, *x = request->x;
    sgmc_output g = request->gradient;
    sgmc_gibbs gibbs;
    sgmc_open_gibbs(&gibbs, lda, x, request->scratch);
    sgmc_seek_gibbs(&gibbs, request->key, (uint32_t)request->chain, request->index);
    for (int64_t i = 0; i < dim; i++) g[i] = prior - (x[i] > 0 ? x[i] : 0);
    for (int64_t i = 0; i < (batch ? batch : lda->documents); i++) {
        const int64_t document = batch ? request->rows[i] : i;
        sgmc_gibbs_document(&gibbs, lda, x, document);
        sgmc_add_expected(&gibbs, lda, document, batch ? ((const sgmc_real *)request->row_scale)[i] : 1, g);
    }
    return 1;
}

/* For some documents, write each one's expected tokens by topic to `sizes`, or if `last` those
 * that the last sweep seated. Add the expected ones by word to `counts`, unless that is NULL. */
static void sgmc_lda_assign(const sgmc_lda *lda, const sgmc_real *x, const int64_t *rows, int64_t n,
                            uint64_t key, int last, void *scratch, double *sizes, sgmc_real *counts)
{
    const int64_t K = lda->topics, groups = (K + 7) / 8;
    sgmc_gibbs gibbs;
    sgmc_open_gibbs(&gibbs, lda, x, scratch);
    for (int64_t i = 0; i < n; i++, sizes += K) {
        /* A document's own result does not depend on its place. Terms of a sum are independent. */
        sgmc_seek_gibbs(&gibbs, key, 0, counts ? rows[i] : 0);
        const int64_t n_words = sgmc_gibbs_document(&gibbs, lda, x, rows[i]);
        const sgmc_eight *terms = last ? gibbs.seated : gibbs.expected;
        for (int64_t j = 0; j < (last ? 1 : n_words); j++)
            for (int64_t k = 0; k < K; k++) sizes[k] += ((const float *)(terms + j * groups))[k];
        if (counts) sgmc_add_expected(&gibbs, lda, rows[i], 1, counts);
    }
}

#endif
