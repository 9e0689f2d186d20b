/* Threads that take part of a gradient. Starting or waking one can take as long as that part, so a
 * helper stays awake for a moment after each task, and then ends by itself. */
#ifndef SGMC_HELPERS_H
#define SGMC_HELPERS_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define SGMC_HELPERS 64
/* Turns of sched_yield: a few milliseconds, which outlasts the update between two gradients. */
#define SGMC_PATIENCE 5000

enum { SGMC_ABSENT, SGMC_IDLE, SGMC_CLAIMED, SGMC_BUSY, SGMC_DONE };

/* All zeros at first. */
typedef struct {
    atomic_int state;
    void (*task)(void *);
    void *data;
} sgmc_helper;

static int sgmc_turn(sgmc_helper *helper, int from, int to)
{
    return atomic_compare_exchange_strong(&helper->state, &from, to);
}

static void *sgmc_help(void *own)
{
    sgmc_helper *helper = own;
    for (int waited = 0; waited < SGMC_PATIENCE || !sgmc_turn(helper, SGMC_IDLE, SGMC_ABSENT);) {
        if (helper->state == SGMC_BUSY) {
            helper->task(helper->data);
            helper->state = SGMC_DONE;
            waited = 0;
        }
        waited += waited < SGMC_PATIENCE;
        sched_yield();
    }
    return NULL;
}

/* Start the task on one of SGMC_HELPERS helpers. Returns that one, or NULL if none can be had. */
static sgmc_helper *sgmc_delegate(sgmc_helper *helpers, void (*task)(void *), void *data)
{
    for (sgmc_helper *helper = helpers; helper < helpers + SGMC_HELPERS; helper++) {
        if (sgmc_turn(helper, SGMC_ABSENT, SGMC_CLAIMED)) {
            pthread_t thread;
            if (pthread_create(&thread, NULL, sgmc_help, helper)) {
                helper->state = SGMC_ABSENT;
                return NULL;
            }
            pthread_detach(thread);
        } else if (!sgmc_turn(helper, SGMC_IDLE, SGMC_CLAIMED)) {
            continue;
        }
        helper->task = task, helper->data = data;
        helper->state = SGMC_BUSY;
        return helper;
    }
    return NULL;
}

static void sgmc_await(sgmc_helper *helper)
{
    while (!sgmc_turn(helper, SGMC_DONE, SGMC_IDLE)) sched_yield();
}

/* Before the helpers' memory is freed. It is bounded, because a forked child has no threads to
 * answer. Returns whether all have ended. */
static int sgmc_dismiss(sgmc_helper *helpers)
{
    int waited = 0;
    for (sgmc_helper *helper = helpers; helper < helpers + SGMC_HELPERS; helper++)
        for (; helper->state != SGMC_ABSENT; sched_yield())
            if (waited++ > 4 * SGMC_PATIENCE) return 0;
    return 1;
}

#endif
