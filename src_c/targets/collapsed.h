/* Collapsed Gibbs sampling of an LDA's tokens (Griffiths and Steyvers, 2004).
 *
 * A chain's seating is the topic of every token, with the tallies that follow from it. A document's
 * seats are in the order of its entries. */
#ifndef SGMC_COLLAPSED_H
#define SGMC_COLLAPSED_H

#include "lda.h"

typedef struct {
    const int64_t *starts;   /* the place of each document's first seat, and then their end */
    uint16_t *seats;
    int32_t *counts;         /* [word][topic], with room to read a whole vector beyond the end */
    int32_t *totals;         /* [topic] */
} sgmc_seating;

/* Seat documents `first` to `end` by sampling under the weights x, and add them to the tallies. */
static void sgmc_seat_documents(const sgmc_lda *lda, const sgmc_seating *seating,
                                const sgmc_real *x, int64_t first, int64_t end, uint64_t key,
                                void *scratch)
{
    sgmc_gibbs gibbs;
    sgmc_open_gibbs(&gibbs, lda, x, scratch);
    for (int s = 0; s < SGMC_SLOTS; s++) sgmc_seek_slot(gibbs.slots + s, key, 0, s, 0);
    for (; first < end; first += SGMC_SLOTS) {
        const int n = (int)sgmc_min(SGMC_SLOTS, end - first);
        for (int s = 0; s < n; s++)
            sgmc_read_document(gibbs.slots + s, lda, x, gibbs.inverse_totals, first + s);
        sgmc_run_gibbs(&gibbs, lda, n);
        for (int s = 0; s < n; s++) {
            const sgmc_slot *slot = gibbs.slots + s;
            uint16_t *seats = seating->seats + seating->starts[first + s];
            /* The slot's tokens are shuffled. Its expected counts are unused, and lend their room
             * to the next free seat of each word. */
            float *next = (float *)slot->expected;
            for (int64_t j = 0, taken = 0; j < slot->n_words; j++)
                next[j] = (float)taken, taken += lda->counts[slot->first + j];
            for (const sgmc_token *token = slot->tokens; token < slot->tokens + slot->length; token++) {
                seats[(int64_t)next[token->word]++] = (uint16_t)token->topic;
                seating->counts[lda->words[slot->first + token->word] * lda->topics + token->topic]++;
                seating->totals[token->topic]++;
            }
        }
    }
}

/* What a sweep keeps for each topic. The padding beyond the last topic stays 0. */
typedef struct {
    float *seated;    /* the document's tokens */
    float *inverse;   /* 1 / (total + words * word_prior) */
    float *factor;    /* (seated + topic_prior) * inverse */
    float *without;   /* the same, for a token that is itself among them */
    float *inverse_without;
    float topic_prior;
    double total_prior;
} sgmc_sweep;

SGMC_INLINE void sgmc_set_inverse(const sgmc_sweep *sweep, int64_t k, int32_t total)
{
    sweep->inverse[k] = 1 / (float)(total + sweep->total_prior);
    sweep->inverse_without[k] = 1 / (float)((total ? total - 1 : 0) + sweep->total_prior);
}

SGMC_INLINE void sgmc_set_factor(const sgmc_sweep *sweep, int64_t k)
{
    sweep->factor[k] = (sweep->seated[k] + sweep->topic_prior) * sweep->inverse[k];
    sweep->without[k] = (sweep->seated[k] - 1 + sweep->topic_prior) * sweep->inverse_without[k];
}

SGMC_INLINE void sgmc_move_token(const sgmc_sweep *sweep, int32_t *counts, int32_t *totals,
                                 int64_t k, int tokens)
{
    counts[k] += tokens, totals[k] += tokens, sweep->seated[k] += tokens;
    sgmc_set_inverse(sweep, k, totals[k]);
    sgmc_set_factor(sweep, k);
}

/* A token's next topic, given the seats of all the others. Most tokens stay, which changes no
 * tally, so the processor can work ahead on the next ones. */
SGMC_INLINE int32_t sgmc_next_topic(const sgmc_sweep *sweep, const int32_t *counts, int32_t own,
                                    int64_t K, float word_prior, uint32_t word, sgmc_eight *running)
{
    const int64_t groups = (K + 7) / 8;
    sgmc_eight_ints offset = (sgmc_eight_ints){0, 1, 2, 3, 4, 5, 6, 7} - own;
    sgmc_eight sum = {0}, before;
    for (int64_t g = 0; g < groups; g++, offset += 8) {
        sgmc_eight_ints tokens;
        memcpy(&tokens, counts + 8 * g, sizeof tokens);
        const sgmc_eight weights = (__builtin_convertvector(tokens, sgmc_eight) + word_prior)
                                   * ((const sgmc_eight *)sweep->factor)[g];
        running[g] = sum += (sgmc_eight)((sgmc_eight_ints)weights & (offset != 0));
    }
    const float leaving = sgmc_lanes_before(&before, &sum);
    const float staying = ((float)(counts[own] - 1) + word_prior) * sweep->without[own];
    /* Leaving takes the low end, where a float is fine enough for very rare moves. */
    const float mark = ((float)(int32_t)(word >> 1) + 0.5f) * 0x1p-31f * (leaving + staying);
    if (mark >= leaving) return own;
    const sgmc_eight rest = mark - before;
    return sgmc_find_topic(running, &rest, K);
}

/* The documents of a batch lie far apart, so each is fetched in two stages. */
SGMC_INLINE void sgmc_fetch_documents(const sgmc_lda *lda, const sgmc_seating *seating,
                                      int64_t near, int64_t far)
{
    __builtin_prefetch(lda->indptr + far);
    __builtin_prefetch(seating->starts + far);
    for (int line = 0; line < 2; line++) {
        __builtin_prefetch(lda->words + lda->indptr[near] + 16 * line);
        __builtin_prefetch(lda->counts + lda->indptr[near] + 16 * line);
        __builtin_prefetch(seating->seats + seating->starts[near] + 32 * line);
    }
}

static int64_t sgmc_sweep_bytes(const sgmc_lda *lda)
{
    return 32 * (1 + (lda->topics + 7) / 8 * 6);
}

/* Draw each token of some documents anew. `scratch` has sgmc_sweep_bytes of zeros. */
static void sgmc_reseat_documents(const sgmc_lda *lda, const sgmc_seating *seating,
                                  const int64_t *rows, int64_t count, uint64_t key, int64_t chain,
                                  uint64_t index, void *scratch)
{
    const int64_t K = lda->topics, padded = sgmc_round_up(K, 8);
    const float word_prior = (float)lda->word_prior;
    float *memory = (float *)sgmc_round_up((int64_t)scratch, 32);
    const sgmc_sweep sweep = {memory,
                              memory + padded,
                              memory + 2 * padded,
                              memory + 3 * padded,
                              memory + 4 * padded,
                              (float)lda->topic_prior,
                              lda->width * lda->word_prior};
    sgmc_eight *running = (sgmc_eight *)(memory + 5 * padded);
    sgmc_slot random;
    sgmc_seek_slot(&random, key, chain, SGMC_SLOTS, index);
    for (int64_t k = 0; k < K; k++) sgmc_set_inverse(&sweep, k, seating->totals[k]);
    for (int64_t i = 0; i < count; i++) {
        if (i + 4 < count) sgmc_fetch_documents(lda, seating, rows[i + 2], rows[i + 4]);
        const int64_t document = rows[i];
        uint16_t *seat = seating->seats + seating->starts[document];
        const int64_t length = seating->starts[document + 1] - seating->starts[document];
        memset(sweep.seated, 0, padded * sizeof(float));
        for (int64_t t = 0; t < length; t++) sweep.seated[seat[t]]++;
        for (int64_t k = 0; k < K; k++) sgmc_set_factor(&sweep, k);
        /* One loop over the tokens, since one for each word would end at an unforeseen count. */
        int64_t entry = lda->indptr[document] - 1;
        for (int32_t left = 0, t = 0; t < length; t++, seat++, left--) {
            entry += !left;
            left += lda->counts[entry] & -!left;
            while (__builtin_expect(!left, 0)) left = lda->counts[++entry];
            int32_t *counts = seating->counts + lda->words[entry] * K;
            const int32_t topic = sgmc_next_topic(&sweep, counts, *seat, K, word_prior,
                                                  sgmc_slot_word(&random), running);
            if (topic == *seat) continue;
            sgmc_move_token(&sweep, counts, seating->totals, *seat, -1);
            sgmc_move_token(&sweep, counts, seating->totals, topic, 1);
            *seat = (uint16_t)topic;
        }
    }
}

#endif
