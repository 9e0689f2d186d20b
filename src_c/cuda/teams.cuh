/* A team is the threads that run one chain. Loops and targets are written once, for any team.
 *
 * `each` always gives coordinate j to the same thread, so elementwise code needs no barrier.
 * `sum`, `all` and `add_linear` must be reached by the whole team, and bring their own. */
#pragma once

#include "noise.cuh"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int MOST_THREADS = 256;

/* One thread, for N coordinates. Every index is a constant, so vectors stay in registers. */
template <int N> struct Thread {
    struct Vector {
        real values[N] = {};
        SGMC_METHOD real &operator[](int j) { return values[j]; }
        SGMC_METHOD real operator[](int j) const { return values[j]; }
    };
    typedef KeptNoise Normals;
    static constexpr bool SCALAR = N == 1, STAGED = false;
    static constexpr int BLOCKS_AT_ONCE = 1;
    static constexpr int dim = N;

    const int64_t chain;

    SGMC_METHOD Thread(const Layout &) : chain((int64_t)blockIdx.x * blockDim.x + threadIdx.x) {}

    SGMC_METHOD Vector vector() { return Vector(); }
    SGMC_METHOD bool leads() const { return true; }
    SGMC_METHOD double sum(double value) const { return value; }
    SGMC_METHOD bool all(bool holds) const { return holds; }

    template <class F> SGMC_METHOD void each(F f) const
    {
        SGMC_UNROLL
        for (int j = 0; j < N; j++) f(j);
    }

    /* out += map(x) */
    SGMC_METHOD void add_linear(const Linear &map, Vector &out, const Vector &x) const
    {
        if (map.diagonal) each([&](int j) { out[j] = sgmc_fma(map.diagonal[j], x[j], out[j]); });
        if (!map.right) return;
        each([&](int k) {
            if (k >= map.rank) return;
            real weight = map.left ? 0 : x[k];
            if (map.left)
                each([&](int j) { weight = sgmc_fma(x[j], (map.left + j * map.rank)[k], weight); });
            const real *row = map.right + k * dim;
            each([&](int j) { out[j] = sgmc_fma(weight, row[j], out[j]); });
        });
    }
};

template <class T> SGMC_INLINE T warp_sum(T value)
{
    SGMC_UNROLL
    for (int gap = WARP / 2; gap; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
    return value;
}

/* One of the `parts` blocks that share a chain, each of whole warps. */
struct Part {
    typedef real *Vector;
    typedef Noise Normals;
    static constexpr bool SCALAR = false;

    const int64_t chain;
    const int dim, part, parts, lane, warp, warps;

    SGMC_METHOD Part(const Layout &layout)
        : chain(blockIdx.x / (unsigned)layout.parts), dim((int)layout.dim),
          part(blockIdx.x % (unsigned)layout.parts), parts((int)layout.parts),
          lane(threadIdx.x % WARP), warp(threadIdx.x / WARP), warps(blockDim.x / WARP) {}

    SGMC_METHOD bool leads() const { return part == 0 && threadIdx.x == 0; }
    SGMC_METHOD bool all(bool holds) const { return __syncthreads_and(holds); }

    /* Over this block, in a fixed order, so that every thread and every run gets the same bits. */
    SGMC_METHOD double sum(double value) const
    {
        __shared__ double of_warp[MOST_THREADS / WARP];
        value = warp_sum(value);
        if (lane == 0) of_warp[warp] = value;
        __syncthreads();
        double total = 0;
        for (int w = 0; w < warps; w++) total += of_warp[w];
        __syncthreads();
        return total;
    }
};

enum StagedTeam { LONE, GRID, WHOLE };

/* The parts split the coordinates, which stay in device memory. */
struct Grid : Part {
    static constexpr bool STAGED = true;
    static constexpr StagedTeam KIND = GRID;

    const int thread, threads;   // within a part

    SGMC_METHOD Grid(const Layout &layout) : Part(layout), thread(threadIdx.x), threads(blockDim.x) {}

    template <class F> SGMC_METHOD void each(F f) const
    {
        for (int64_t j = part * threads + thread; j < dim; j += parts * threads) f((int)j);
    }
};

/* One thread, for a few coordinates that stay in device memory. */
struct Lone {
    typedef real *Vector;
    typedef KeptNoise Normals;
    static constexpr bool SCALAR = false, STAGED = true;
    static constexpr StagedTeam KIND = LONE;
    static constexpr int part = 0, parts = 1, thread = 0, threads = 1;

    const int64_t chain;
    const int dim;

    SGMC_METHOD Lone(const Layout &layout)
        : chain((int64_t)blockIdx.x * blockDim.x + threadIdx.x), dim((int)layout.dim) {}

    SGMC_METHOD bool leads() const { return true; }
    SGMC_METHOD double sum(double value) const { return value; }
    SGMC_METHOD bool all(bool holds) const { return holds; }

    template <class F> SGMC_METHOD void each(F f) const
    {
        for (int j = 0; j < dim; j++) f(j);
    }
};

extern __shared__ double shared_workspace[];

/* Each part holds all the coordinates, in a workspace of its own. */
struct Block : Part {
    static constexpr bool STAGED = false;
    static constexpr int BLOCKS_AT_ONCE = 2;

    char *cursor, *end;
    real *inner;

    SGMC_METHOD Block(const Layout &layout) : Part(layout)
    {
        cursor = layout.workspace ? (char *)layout.workspace + blockIdx.x * layout.block_bytes
                                  : (char *)shared_workspace;
        end = cursor + layout.block_bytes;
        inner = vector();
    }

    /* sgmc/_engine/backends/cuda/layout.py adds up what is taken. */
    template <class T> SGMC_METHOD T *take(int64_t count)
    {
        T *taken = (T *)cursor;
        cursor += (count * sizeof(T) + 7) / 8 * 8;
        if (cursor > end) __trap();
        return taken;
    }

    SGMC_METHOD Vector vector() { return take<real>(dim); }

    template <class F> SGMC_METHOD void each(int n, F f) const
    {
        _Pragma("unroll 1")
        for (int j = threadIdx.x; j < n; j += blockDim.x) f(j);
    }

    template <class F> SGMC_METHOD void each(F f) const { each(dim, f); }

    /* out += map(x), for a map of the first n coordinates. */
    SGMC_METHOD void add_linear(const Linear &map, real *out, const real *x, int n) const
    {
        if (map.diagonal) each(n, [&](int j) { out[j] = sgmc_fma(map.diagonal[j], x[j], out[j]); });
        if (!map.right) return;
        const int rank = (int)map.rank;
        __syncthreads();
        if (map.left) {
            project(map.left, x, n, rank);
            __syncthreads();
        }
        const real *weights = map.left ? inner : x;
        each(n, [&](int j) { out[j] += dot(weights, map.right + j, n, 0, rank, 1); });
        __syncthreads();
    }

    SGMC_METHOD void add_linear(const Linear &map, real *out, const real *x) const
    {
        add_linear(map, out, x, dim);
    }

private:
    SGMC_INLINE real dot(const real *x, const real *column, int64_t stride, int from, int to, int step)
    {
        real total = 0;
        _Pragma("unroll 4")
        for (int k = from; k < to; k += step) total = sgmc_fma(x[k], column[k * stride], total);
        return total;
    }

    /* inner = x @ left. A thread a column would leave a low rank to a few threads. */
    SGMC_METHOD void project(const real *left, const real *x, int n, int rank) const
    {
        if (8 * rank > n) {
            each(rank, [&](int k) { inner[k] = dot(x, left + k, rank, 0, n, 1); });
            return;
        }
        for (int k = warp; k < rank; k += warps) {
            const real total = warp_sum(dot(x, left + k, rank, lane, n, WARP));
            if (lane == 0) inner[k] = total;
        }
    }
};

/* One block for all of a staged chain, which can therefore apply a dense or low-rank metric. */
struct Whole : Block {
    static constexpr bool STAGED = true;
    static constexpr StagedTeam KIND = WHOLE;

    const int thread, threads;

    SGMC_METHOD Whole(const Layout &layout) : Block(layout), thread(threadIdx.x), threads(blockDim.x) {}
};
