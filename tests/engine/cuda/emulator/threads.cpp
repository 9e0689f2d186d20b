// Runs a kernel's threads as fibers, which switch only at barriers and shuffles.
//
// The schedule is as unfair as CUDA allows: a thread runs as far as it can before the next one
// starts, and so does a warp. Run forwards and backwards, that exposes a missing barrier.
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 256, STACK_BYTES = 1 << 16, SHARED_BYTES = 48 * 1024, GUARD = 256 };
enum Wait { AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

struct Index { unsigned x; };

struct Fiber {
    jmp_buf place;
    Wait wait;
    int line, holds;
    unsigned long long sent;
    int gap;
    unsigned long long received;
};

extern "C" {
Index threadIdx, blockIdx, blockDim;
double shared_workspace[(SHARED_BYTES + GUARD) / 8];
}

static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler, launcher;
static void (*kernel)(void **);
static void **arguments;
static const char *failure;
static bool fibers_are_idle;
static int all_hold;

extern "C" [[noreturn]] void emulated_failure(const char *message)
{
    failure = message;
    _longjmp(launcher, 1);
}

static void wait_at(Wait wait, int line)
{
    Fiber &self = fibers[threadIdx.x];
    self.wait = wait;
    self.line = line;
    if (!_setjmp(self.place)) _longjmp(scheduler, 1);
}

extern "C" int emulated_block_barrier(int holds, int line)
{
    fibers[threadIdx.x].holds = holds;
    wait_at(AT_BLOCK_BARRIER, line);
    return all_hold;
}

extern "C" unsigned long long emulated_exchange(unsigned long long value, int gap, int line)
{
    fibers[threadIdx.x].sent = value;
    fibers[threadIdx.x].gap = gap;
    wait_at(AT_WARP_BARRIER, line);
    return fibers[threadIdx.x].received;
}

static void live()
{
    for (;;) {
        wait_at(DONE, 0);
        kernel(arguments);
    }
}

// swapcontext makes a system call, so it only gives each fiber its stack. _longjmp does the rest.
static void create_fibers()
{
    static char *stacks = (char *)malloc((size_t)MOST_THREADS * STACK_BYTES);
    for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = stacks + (size_t)threadIdx.x * STACK_BYTES;
        context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&context, live, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

static __attribute__((noinline)) void resume(unsigned thread)
{
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
}

static void require_together(const Fiber *group, unsigned count)
{
    for (unsigned t = 1; t < count; t++)
        if (group[t].wait != group[0].wait || group[t].line != group[0].line)
            emulated_failure("threads did not all reach the same barrier");
}

static void run_warp(unsigned first, bool backwards)
{
    Fiber *lanes = fibers + first;
    for (;;) {
        for (unsigned l = 0; l < WARP; l++) resume(first + (backwards ? WARP - 1 - l : l));
        require_together(lanes, WARP);
        if (lanes->wait != AT_WARP_BARRIER) return;
        for (unsigned l = 0; l < WARP; l++) lanes[l].received = lanes[l ^ lanes[l].gap].sent;
    }
}

static void run_block(bool backwards)
{
    const unsigned threads = blockDim.x;
    do {
        for (unsigned t = 0; t < threads; t += WARP) run_warp(backwards ? threads - WARP - t : t, backwards);
        require_together(fibers, threads);
        all_hold = 1;
        for (unsigned t = 0; t < threads; t++) all_hold &= fibers[t].holds != 0;
    } while (fibers->wait != DONE);
}

// Returns what went wrong, or null.
extern "C" const char *emulated_launch(void (*entry)(void **), void **given, unsigned blocks,
                                       unsigned threads, unsigned shared, int backwards)
{
    if (!blocks || !threads || threads % WARP || threads > MOST_THREADS || shared > SHARED_BYTES)
        return "the launch has a shape that the kernels do not allow";
    if (!fibers_are_idle) create_fibers();
    fibers_are_idle = false;
    if (_setjmp(launcher)) return failure;
    kernel = entry, arguments = given, blockDim.x = threads;
    unsigned char *bytes = (unsigned char *)shared_workspace;
    for (unsigned b = 0; b < blocks; b++) {
        blockIdx.x = backwards ? blocks - 1 - b : b;
        memset(bytes, 0xff, shared + GUARD);   // NaN in either precision
        run_block(backwards);
        for (unsigned at = shared; at < shared + GUARD; at++)
            if (bytes[at] != 0xff) emulated_failure("the kernel wrote past its shared memory");
    }
    fibers_are_idle = true;
    return nullptr;
}
