// Runs a kernel's threads as fibers, which switch only at barriers and shuffles.
//
// The schedule is as unfair as CUDA allows: a thread runs as far as it can before the next one
// starts, and so does a warp. Run forwards and backwards, that exposes a missing barrier.
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 256, SHARED_BYTES = 48 * 1024, GUARD = 256 };
// Stacks that were a power of two apart would all fall in the same few sets of the cache.
enum { STACK_BYTES = (1 << 16) + 9 * 64 };
enum Wait { AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };

struct Index { unsigned x; };

// For the compiler's own setjmp and longjmp, which save far less than the C library's.
typedef void *Place[5];

struct Fiber {
    Place place;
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
static Place scheduler, launcher;
static void (*kernel)(void **);
static void **arguments;
static const char *failure;
static bool fibers_are_idle;
static int all_hold;
// The lanes of a warp hand on to one another, and only the last goes back to the scheduler.
static unsigned last_lane;
static int direction;

// It may not share a function with a setjmp. Without noipa, GCC assumes that no other fiber ran.
[[noreturn]] static __attribute__((noipa)) void jump(Place to) { __builtin_longjmp(to, 1); }

extern "C" [[noreturn]] void emulated_failure(const char *message)
{
    failure = message;
    jump(launcher);
}

// Returns what the thread receives, if it waits in a shuffle.
static __attribute__((noipa)) unsigned long long wait_at(Wait wait, int line)
{
    Fiber &self = fibers[threadIdx.x];
    self.wait = wait;
    self.line = line;
    if (!__builtin_setjmp(self.place))
        jump(threadIdx.x == last_lane ? scheduler : fibers[threadIdx.x += direction].place);
    return fibers[threadIdx.x].received;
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
    return wait_at(AT_WARP_BARRIER, line);
}

static void live()
{
    for (;;) {
        wait_at(DONE, 0);
        kernel(arguments);
    }
}

// swapcontext makes a system call, so it only gives each fiber its stack. Jumps do the rest.
static __attribute__((noipa)) void create_fibers()
{
    static char *stacks = (char *)malloc((size_t)MOST_THREADS * STACK_BYTES);
    for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = stacks + (size_t)threadIdx.x * STACK_BYTES;
        context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&context, live, 0);
        last_lane = threadIdx.x;
        if (!__builtin_setjmp(scheduler)) setcontext(&context);
    }
}

static __attribute__((noipa)) void resume_lanes(unsigned first, bool backwards)
{
    threadIdx.x = backwards ? first + WARP - 1 : first;
    direction = backwards ? -1 : 1;
    last_lane = threadIdx.x + direction * (WARP - 1);
    if (!__builtin_setjmp(scheduler)) jump(fibers[threadIdx.x].place);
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
        resume_lanes(first, backwards);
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
    if (__builtin_setjmp(launcher)) return failure;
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
