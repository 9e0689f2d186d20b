/* Latent Dirichlet allocation: the Gibbs step within documents, and the drift made from it.
 *
 * A topic's weight for a word stands at [word * topics + topic], so that a word's weights are
 * read together. Within a document all sums are in float, with topics padded to groups of 8. */
#ifndef SGMC_LDA_H
#define SGMC_LDA_H

#include "noise.h"
#include "sgmc.h"

/* Each token's draw waits on the last one's, so several documents take turns. Each of these
 * slots has a stream of its own, from SGMC_STREAM_GIBBS up. */
#define SGMC_SLOTS 4
#define SGMC_STREAM_GIBBS 16

typedef float sgmc_eight __attribute__((vector_size(32)));
typedef int32_t sgmc_eight_ints __attribute__((vector_size(32)));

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
    float uniform;
} sgmc_token;

typedef struct {
    int64_t first, n_words, length;   /* the document's entries and tokens */
    sgmc_token *tokens;
    sgmc_eight *seated;     /* its tokens in each topic */
    sgmc_eight *running;
    sgmc_eight *chances;    /* [word][topic]: the topic's probability of the word */
    sgmc_eight *expected;   /* [word][topic]: tokens, averaged over the later sweeps */
    uint64_t key, next_block;
    uint32_t chain, stream, used;
    sgmc_blocks blocks;
} sgmc_slot;

typedef struct {
    float *inverse_totals;   /* of each topic's weights */
    sgmc_slot slots[SGMC_SLOTS];
} sgmc_gibbs;

/* In vectors of eight. */
static int64_t sgmc_slot_size(const sgmc_lda *lda)
{
    const int64_t tokens = sgmc_round_up(lda->most_tokens * sizeof(sgmc_token), 32) / 32;
    return (lda->topics + 7) / 8 * 2 * (1 + lda->most_words) + tokens;
}

static int64_t sgmc_lda_scratch_bytes(const sgmc_lda *lda)
{
    return 32 * (1 + (lda->topics + 7) / 8 * 3 + SGMC_SLOTS * sgmc_slot_size(lda));
}

static void sgmc_open_gibbs(sgmc_gibbs *gibbs, const sgmc_lda *lda, const sgmc_real *x,
                            void *scratch)
{
    const int64_t K = lda->topics, groups = (K + 7) / 8;
    sgmc_eight *memory = (sgmc_eight *)sgmc_round_up((int64_t)scratch, 32);
    double *__restrict totals = (double *)(memory + groups);
    const sgmc_real least = (sgmc_real)lda->least_weight;
    memset(totals, 0, K * sizeof(double));
    for (int64_t word = 0; word < lda->width; word++, x += K)
        for (int64_t k = 0; k < K; k++) totals[k] += x[k] > least ? x[k] : least;
    gibbs->inverse_totals = (float *)memory;
    for (int64_t k = 0; k < K; k++) gibbs->inverse_totals[k] = (float)(1 / totals[k]);
    for (int s = 0; s < SGMC_SLOTS; s++) {
        sgmc_slot *slot = gibbs->slots + s;
        slot->seated = memory + 3 * groups + s * sgmc_slot_size(lda);
        slot->running = slot->seated + groups;
        slot->chances = slot->running + groups;
        slot->expected = slot->chances + groups * lda->most_words;
        slot->tokens = (sgmc_token *)(slot->expected + groups * lda->most_words);
    }
}

/* Each index owns 2^32 blocks of a stream. */
SGMC_INLINE void sgmc_seek_slot(sgmc_slot *slot, uint64_t key, int64_t chain, int s, uint64_t index)
{
    slot->key = key, slot->chain = (uint32_t)chain, slot->stream = SGMC_STREAM_GIBBS + s;
    slot->next_block = index << 32, slot->used = 4 * SGMC_BLOCKS;
}

static void sgmc_refill_slot(sgmc_slot *slot)
{
    sgmc_draw_along(&slot->blocks, SGMC_BLOCKS, slot->key, slot->stream, slot->chain, slot->next_block);
    slot->next_block += SGMC_BLOCKS, slot->used = 0;
}

SGMC_INLINE uint32_t sgmc_slot_word(sgmc_slot *slot)
{
    if (__builtin_expect(slot->used == 4 * SGMC_BLOCKS, 0)) sgmc_refill_slot(slot);
    const uint32_t at = slot->used++;
    return slot->blocks.word[at / SGMC_BLOCKS][at % SGMC_BLOCKS];
}

/* Tokens are seated one by one in the first sweep, which needs them in random order. */
static void sgmc_read_document(sgmc_slot *slot, const sgmc_lda *lda, const sgmc_real *x,
                               const float *inverse_totals, int64_t document)
{
    const int64_t K = lda->topics, groups = (K + 7) / 8, first = lda->indptr[document];
    const float least = (float)lda->least_weight;
    int64_t length = 0;
    slot->first = first, slot->n_words = lda->indptr[document + 1] - first;
    for (int64_t j = 0; j < slot->n_words; j++) {
        const sgmc_real *w = x + lda->words[first + j] * K;
        float *chances = (float *)(slot->chances + j * groups);
        slot->chances[(j + 1) * groups - 1] = (sgmc_eight){0};
        for (int64_t k = 0; k < K; k++)
            chances[k] = ((float)w[k] > least ? (float)w[k] : least) * inverse_totals[k];
    }
    for (int32_t j = 0; j < slot->n_words; j++)
        for (int32_t repeat = 0; repeat < lda->counts[first + j]; repeat++) {
            const int64_t place = (uint64_t)sgmc_slot_word(slot) * ++length >> 32;
            slot->tokens[length - 1].word = slot->tokens[place].word;
            slot->tokens[place].word = j;
        }
    slot->length = length;
    memset(slot->seated, 0, groups * sizeof(sgmc_eight));
    memset(slot->expected, 0, slot->n_words * groups * sizeof(sgmc_eight));
}

/* Whole vectors are updated, since a vector load stalls behind a store to one of its lanes. */
static const sgmc_eight sgmc_unit[8] = {
    {1},             {0, 1},             {0, 0, 1},             {0, 0, 0, 1},
    {0, 0, 0, 0, 1}, {0, 0, 0, 0, 0, 1}, {0, 0, 0, 0, 0, 0, 1}, {0, 0, 0, 0, 0, 0, 0, 1}};

SGMC_INLINE void sgmc_seat(sgmc_slot *slot, int32_t topic, float tokens)
{
    slot->seated[topic >> 3] += tokens * sgmc_unit[topic & 7];
}

/* sgmc_lanes_before gives each lane the sum of those before it, and returns the sum of all.
 * sgmc_last_positive gives the last lane that is above 0, or else the first. */
#ifdef __AVX2__
SGMC_INLINE float sgmc_lanes_before(sgmc_eight *before, const sgmc_eight *values)
{
    sgmc_eight sum = *values + (sgmc_eight)_mm256_slli_si256((__m256i)*values, 4);
    sum += (sgmc_eight)_mm256_slli_si256((__m256i)sum, 8);
    sum += _mm256_permute_ps(_mm256_permute2f128_ps(sum, sum, 0x08), 0xFF);
    *before = sum - *values;
    return sum[7];
}

SGMC_INLINE int sgmc_last_positive(const sgmc_eight *values)
{
    return 31 - __builtin_clz(_mm256_movemask_ps((__m256)(*values > 0)) | 1);
}
#else
SGMC_INLINE float sgmc_lanes_before(sgmc_eight *before, const sgmc_eight *values)
{
    float sum = 0;
    for (int i = 0; i < 8; i++) (*before)[i] = sum, sum += (*values)[i];
    return sum;
}

SGMC_INLINE int sgmc_last_positive(const sgmc_eight *values)
{
    int lane = 0;
    for (int i = 1; i < 8; i++) lane = (*values)[i] > 0 ? i : lane;
    return lane;
}
#endif

/* The topic on which a mark falls. `rest` is the mark less the weights of the lanes before each.
 * First a lane, then a group within it. Counting needs no branch that could be missed. */
SGMC_INLINE int32_t sgmc_find_topic(const sgmc_eight *running, const sgmc_eight *rest, int64_t K)
{
    sgmc_eight_ints groups_passed = {0};
    for (int64_t g = 0; g < (K + 7) / 8 - 1; g++) groups_passed -= running[g] < *rest;
    const int lane = sgmc_last_positive(rest), group = groups_passed[lane];
    return (int32_t)sgmc_min(8 * group + lane, K - 1);
}

/* Draw an unseated token's topic in proportion to (prior + seated) * chance. With a `credit`, also
 * add those probabilities to `expected`, which is less noisy than counting the draws. */
SGMC_INLINE void sgmc_draw_topic(const sgmc_slot *slot, sgmc_token *token, int64_t K, float prior,
                                 float credit)
{
    const int64_t groups = (K + 7) / 8;
    sgmc_eight *seated = slot->seated, *running = slot->running, sum = {0};
    const sgmc_eight *chances = slot->chances + token->word * groups;
    for (int64_t g = 0; g < groups; g++) running[g] = sum += (seated[g] + prior) * chances[g];
    sgmc_eight before;
    const float total = sgmc_lanes_before(&before, &sum);
    if (credit) {
        sgmc_eight *expected = slot->expected + token->word * groups;
        const float scale = credit / total;
        for (int64_t g = 0; g < groups; g++)
            expected[g] += (seated[g] + prior) * chances[g] * scale;
    }
    const sgmc_eight rest = token->uniform * total - before;
    token->topic = sgmc_find_topic(running, &rest, K);
}

/* Fill `expected` and `seated` for the documents in the first n slots. */
static void sgmc_run_gibbs(sgmc_gibbs *gibbs, const sgmc_lda *lda, int n)
{
    const int64_t K = lda->topics, kept = lda->sweeps / 2;
    const float prior = (float)lda->topic_prior;
    sgmc_slot *slots = gibbs->slots;
    for (int64_t sweep = 0; sweep < lda->sweeps; sweep++) {
        const float credit = sweep < lda->sweeps - kept ? 0 : 1.f / kept;
        int64_t longest = 0;
        for (sgmc_slot *slot = slots; slot < slots + n; slot++) {
            if (slot->length > longest) longest = slot->length;
            for (int64_t t = 0; t < slot->length; t++)
                slot->tokens[t].uniform = (int32_t)(sgmc_slot_word(slot) >> 9 | 1) * 0x1p-23f;
        }
        for (int64_t t = 0; t < longest; t++) {
            for (sgmc_slot *slot = slots; slot < slots + n; slot++)
                if (t < slot->length) sgmc_draw_topic(slot, slot->tokens + t, K, prior, credit);
            /* Seat each token and unseat the next. These stores come after all the draws, since
             * a later load may wait until their addresses are known. */
            for (sgmc_slot *slot = slots; slot < slots + n; slot++) {
                if (t >= slot->length) continue;
                sgmc_seat(slot, slot->tokens[t].topic, 1);
                const int64_t next = t + 1 < slot->length ? t + 1 : 0;
                if (next ? sweep > 0 : sweep + 1 < lda->sweeps)
                    sgmc_seat(slot, slot->tokens[next].topic, -1);
            }
        }
    }
}

/* Add a document's expected tokens to `counts`, which is laid out as the weights are. */
static void sgmc_add_expected(const sgmc_slot *slot, const sgmc_lda *lda, sgmc_real scale,
                              sgmc_real *counts)
{
    const int64_t K = lda->topics;
    for (int64_t j = 0; j < slot->n_words; j++) {
        const float *expected = (const float *)(slot->expected + j * ((K + 7) / 8));
        sgmc_output to = counts + lda->words[slot->first + j] * K;
        for (int64_t k = 0; k < K; k++) to[k] += scale * expected[k];
    }
}

/* The drift: word_prior + (N/n) * expected tokens - weight. */
static int sgmc_lda_evaluate(void *data, const sgmc_request *request)
{
    const sgmc_lda *lda = data;
    const int64_t dim = lda->width * lda->topics, batch = request->batch;
    const int64_t count = batch ? batch : lda->documents;
    const sgmc_real prior = (sgmc_real)lda->word_prior, *x = request->x;
    const sgmc_real *scale = request->row_scale;
    sgmc_real *g = request->gradient;
    sgmc_gibbs gibbs;
    sgmc_open_gibbs(&gibbs, lda, x, request->scratch);
    for (int s = 0; s < SGMC_SLOTS; s++)
        sgmc_seek_slot(gibbs.slots + s, request->key, request->chain, s, request->index);
    for (int64_t i = 0; i < dim; i++) g[i] = prior - (x[i] > 0 ? x[i] : 0);
    for (int64_t i = 0; i < count; i += SGMC_SLOTS) {
        const int n = (int)sgmc_min(SGMC_SLOTS, count - i);
        for (int s = 0; s < n; s++)
            sgmc_read_document(gibbs.slots + s, lda, x, gibbs.inverse_totals,
                               batch ? request->rows[i + s] : i + s);
        sgmc_run_gibbs(&gibbs, lda, n);
        for (int s = 0; s < n; s++)
            sgmc_add_expected(gibbs.slots + s, lda, batch ? scale[i + s] : 1, g);
    }
    return 1;
}

/* For some documents, add each one's expected tokens by topic to `sizes`, or if `last` those that
 * the last sweep seated. Add the expected ones by word to `counts`, unless that is NULL. */
static void sgmc_lda_assign(const sgmc_lda *lda, const sgmc_real *x, const int64_t *rows,
                            int64_t count, uint64_t key, int last, void *scratch, double *sizes,
                            sgmc_real *counts)
{
    const int64_t K = lda->topics, groups = (K + 7) / 8;
    sgmc_gibbs gibbs;
    sgmc_open_gibbs(&gibbs, lda, x, scratch);
    for (int64_t i = 0; i < count; i += SGMC_SLOTS) {
        const int n = (int)sgmc_min(SGMC_SLOTS, count - i);
        for (int s = 0; s < n; s++) {
            /* A document's own result must not depend on its place. A sum's terms must differ. */
            sgmc_seek_slot(gibbs.slots + s, key, 0, 0, counts ? rows[i + s] : 0);
            sgmc_read_document(gibbs.slots + s, lda, x, gibbs.inverse_totals, rows[i + s]);
        }
        sgmc_run_gibbs(&gibbs, lda, n);
        for (const sgmc_slot *slot = gibbs.slots; slot < gibbs.slots + n; slot++, sizes += K) {
            const sgmc_eight *terms = last ? slot->seated : slot->expected;
            for (int64_t j = 0; j < (last ? 1 : slot->n_words); j++)
                for (int64_t k = 0; k < K; k++) sizes[k] += ((float *)(terms + j * groups))[k];
            if (counts) sgmc_add_expected(slot, lda, 1, counts);
        }
    }
}

#endif
