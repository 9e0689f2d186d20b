/* A target whose functions come as code, after the kernel. One thread calls them for each chain.
 * The build defines SGMC_DIM. */
#pragma once

#include "expression.h"
#include "teams.cuh"

struct PointData {
    const real *data;       // or null
    const real *low;        // or null, with no bounds
    const real *high;       // or null
    uint64_t *failure;      // the least gradient number << 24 | chain for which a call gave 0
};

SGMC_INLINE int sgmc_gradient_at(real *x, real *out, const real *data);
SGMC_INLINE int sgmc_density_at(real *x, double *out, const real *data);

/* For the checks: a call with room to spare. If it sets other than `size` values, it fails, and
 * leaves their number in `report`. */
template <int size, class F> SGMC_INLINE int sgmc_counted(F call, double *out, const real *report)
{
    const double unwritten = -0x1.5a5a5ap999;
    double room[size + SGMC_DIM + 16];
    for (double &value : room) value = unwritten;
    if (!call(room)) return 0;
    int all = 0, wanted = 0;
    for (double value : room) all += value != unwritten;
    for (int j = 0; j < size; j++) wanted += (out[j] = room[j]) != unwritten;
    if (all == size && wanted == size) return 1;
    *(real *)report = all;
    return 0;
}

SGMC_INLINE int sgmc_differences(const real *x, real *out, const real *data)
{
    const real share = sizeof(real) == 4 ? 3e-3 : 1e-6, least = sizeof(real) == 4 ? 1e-1 : 1e-2;
    _Pragma("unroll 1")
    for (int j = 0; j < SGMC_DIM; j++) {
        const real step = share * (least + sgmc_abs(x[j]));
        double values[2];
        for (int side = 0; side < 2; side++) {
            real near[SGMC_DIM];
            for (int k = 0; k < SGMC_DIM; k++) near[k] = x[k];
            near[j] += side ? step : -step;
            if (!sgmc_density_at(near, values + side, data)) return 0;
        }
        out[j] = (real)((values[1] - values[0]) / (2 * step));
    }
    return 1;
}

struct PointFunctions {
    /* Unrolling a long vector would only slow the compiler. */
    struct Team : Thread<SGMC_DIM> {
        using Thread::Thread;

        template <class F> SGMC_METHOD void each(F f) const
        {
            if constexpr (dim <= 32)
                Thread::each(f);
            else
                for (int j = 0; j < dim; j++) f(j);
        }
    };
    typedef Team::Vector Vector;

    Team &team;
    const PointData &model;

    SGMC_METHOD PointFunctions(Team &team, const PointData &model, uint64_t, uint32_t)
        : team(team), model(model) {}

    SGMC_METHOD bool is_random() const { return false; }

    SGMC_METHOD void evaluate(const Vector &u, Vector &g, int64_t index, bool wanted, double &density)
    {
        Vector x = u, jacobian, correction;
        double value = SGMC_NAN, log_jacobian = 0;
        bool finite = true;
        team.each([&](int j) {
            if (model.low) {
                const sgmc_bounded b = sgmc_constrain(u[j], model.low[j], model.high[j]);
                x[j] = b.x, jacobian[j] = b.jacobian, correction[j] = b.correction;
                if (wanted) log_jacobian += b.log_jacobian;
            }
            finite &= isfinite(x[j]);
            g[j] = SGMC_NAN;
        });
        /* A trajectory that has blown up is no business of the caller's functions. Each gets a
         * copy, in case it writes there. */
        Vector first = x, second = x;
        if (finite && !(sgmc_gradient_at(first.values, g.values, model.data)
                        && (!wanted || sgmc_density_at(second.values, &value, model.data)))) {
            atomicMin(model.failure, (uint64_t)index << 24 | (team.chain & 0xffffff));
            team.each([&](int j) { g[j] = SGMC_NAN; });
        }
        if (model.low) team.each([&](int j) { g[j] = sgmc_fma(g[j], jacobian[j], correction[j]); });
        if (wanted) density = value + log_jacobian;
    }
};
