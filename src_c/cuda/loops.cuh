/* The three loops, as in langevin.pxi, friction.pxi and leapfrog.pxi.
 *
 * An iteration is a run of stages. Each is a gradient, if `need` says so, and then an `update`.
 * resident.cu takes them all in one launch, and staged.cu one update a launch. */
#pragma once

#include "teams.cuh"

enum Need { NOTHING, GRADIENT, GRADIENT_AND_DENSITY };

/* An iteration's coefficients. Those that all coordinates share are kept in registers. */
template <int COUNT> struct Row {
    real shared[COUNT];
    const real *values;
    int64_t width;

    SGMC_METHOD void load(const Chunk &chunk, int64_t iteration)
    {
        values = chunk.rows + (iteration - chunk.first) * chunk.row_stride;
        width = chunk.width;
        SGMC_UNROLL
        for (int k = 0; k < COUNT; k++) shared[k] = values[k * width];
    }

    SGMC_METHOD real operator[](int k) const { return shared[k]; }
};

template <class Team> struct Chain {
    Team &team;
    typename Team::Normals noise, momentum_noise;
    typename Team::Vector x, p, g, saved_x, saved_g;
    double density = 0;   // at the latest gradient that came with one
    double current = 0;   // the log density where the trajectory began
    double kinetic = 0;   // this thread's share of the change along the trajectory
    double probability = 0, accepted = 0, blown_up = 0;

    SGMC_METHOD Chain(Team &team, uint64_t key)
        : team(team), noise{key, (uint32_t)team.chain, SGMC_STREAM_NOISE},
          momentum_noise{key, (uint32_t)team.chain, SGMC_STREAM_MOMENTUM} {}

    SGMC_METHOD void redraw_momentum(int64_t iteration, real sd)
    {
        team.each([&](int j) { p[j] = sd * momentum_noise.at(iteration * team.dim + j); });
    }

    /* Reports a chain that is outside its limits. */
    template <class Limit>
    SGMC_METHOD bool within(const Limit &limit, const State &state, int64_t iterations_done) const
    {
        bool inside = true;
        team.each([&](int j) { inside &= sgmc_abs(x[j]) <= limit[j]; });
        if (!inside) atomicMin(state.trouble, (uint64_t)iterations_done << 32 | team.chain);
        return team.all(inside);
    }

    SGMC_METHOD void add_tallies(const State &state) const
    {
        if (!state.tallies || !team.leads()) return;
        double *tallies = state.tallies + 3 * team.chain;
        tallies[0] += probability;
        tallies[1] += accepted;
        tallies[2] += blown_up;
    }
};

struct Langevin {
    enum { DRIFT, SPREAD, COEFFICIENTS };
    typedef Row<COEFFICIENTS> Coefficients;
    static constexpr bool KEEPS_MOMENTUM = false, TESTS = false;

    SGMC_INLINE int stages(const Run &, const Coefficients &) { return 1; }
    SGMC_INLINE int64_t first_index(const Run &, int64_t iteration) { return iteration; }
    SGMC_INLINE Need need(const Run &, const Coefficients &, int, bool) { return GRADIENT; }

    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &, const Coefficients &row, int64_t iteration, int)
    {
        c.team.each([&](int j) {
            const real z = c.noise.at(iteration * c.team.dim + j);
            c.x[j] = sgmc_fma(row[DRIFT], c.g[j], sgmc_fma(row[SPREAD], z, c.x[j]));
        });
    }
};

struct Friction {
    enum { REDRAWN_SD, FIRST_KICK, STEP, TEMPERATURE, XP, XG, XZ, PP, PG, PZ, COEFFICIENTS };
    typedef Row<COEFFICIENTS> Coefficients;
    static constexpr bool KEEPS_MOMENTUM = true, TESTS = false;

    SGMC_INLINE int stages(const Run &run, const Coefficients &) { return (int)run.n_steps; }
    SGMC_INLINE int64_t first_index(const Run &run, int64_t iteration) { return iteration * run.n_steps; }
    SGMC_INLINE Need need(const Run &, const Coefficients &, int, bool) { return GRADIENT; }

    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int stage)
    {
        if (stage == 0 && (run.refresh || iteration == 0)) c.redraw_momentum(iteration, row[REDRAWN_SD]);
        const real share = stage == 0 && run.refresh ? row[FIRST_KICK] : 1;
        const int64_t position = (first_index(run, iteration) + stage) * c.team.dim;
        c.team.each([&](int j) {
            auto at = [&](int k) {
                return Team::SCALAR || row.width == 1 ? row[k] : row.values[k * row.width + j];
            };
            const real z = c.noise.at(position + j), g = share * c.g[j], p = c.p[j];
            c.x[j] = sgmc_fma(at(XG), g, sgmc_fma(at(XP), p, sgmc_fma(at(XZ), z, c.x[j])));
            c.p[j] = sgmc_fma(at(PG), g, sgmc_fma(at(PP), p, at(PZ) * z));
        });
    }
};

/* Stages 0 to LENGTH - 1 kick and drift, and stage LENGTH closes the trajectory. The Metropolis
 * test is one more, since blocks that share a chain can pool their energy only between launches. */
struct Leapfrog {
    enum { STEP, MOMENTUM_SD, TEMPERATURE, LENGTH, COEFFICIENTS };
    typedef Row<COEFFICIENTS> Coefficients;
    static constexpr bool KEEPS_MOMENTUM = false, TESTS = true;

    SGMC_INLINE int stages(const Run &run, const Coefficients &row)
    {
        return (int)row[LENGTH] + 1 + (int)run.metropolis;
    }

    SGMC_INLINE int64_t first_index(const Run &run, int64_t iteration)
    {
        return iteration * (run.n_steps + 1);
    }

    /* `carried`: the last trajectory left an exact gradient at this position. */
    SGMC_INLINE Need need(const Run &run, const Coefficients &row, int stage, bool carried)
    {
        const int length = (int)row[LENGTH];
        if (stage > length || (stage == 0 && carried)) return NOTHING;
        return run.metropolis && (stage == 0 || stage == length) ? GRADIENT_AND_DENSITY : GRADIENT;
    }

    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int stage)
    {
        const int length = (int)row[LENGTH];
        const real h = row[STEP];
        if (stage == 0) c.redraw_momentum(iteration, row[MOMENTUM_SD]);
        if (stage == 0 && run.metropolis) {
            c.current = c.density;
            c.kinetic = 0;
            c.team.each([&](int j) {
                c.saved_x[j] = c.x[j];
                c.saved_g[j] = c.g[j];
                c.kinetic -= .5 * c.p[j] * c.p[j];
            });
        }
        if (stage < length) {
            const real kick = stage ? h : h / 2;
            c.team.each([&](int j) {
                c.p[j] = sgmc_fma(kick, c.g[j], c.p[j]);
                c.x[j] = sgmc_fma(h, c.p[j], c.x[j]);
            });
        } else if (stage > length) {
            test(c, run, row[TEMPERATURE], iteration);
        } else if (run.metropolis) {
            c.team.each([&](int j) {
                const double p = sgmc_fma(h / 2, c.g[j], c.p[j]);
                c.kinetic += .5 * p * p;
            });
        }
    }

    /* The rule that sgmc/metropolis.py states. Every thread reaches the same verdict. */
    template <class Team>
    SGMC_INLINE void test(Chain<Team> &c, const Run &run, double temperature, int64_t iteration)
    {
        const double error = c.team.sum(c.kinetic) + (c.current - c.density);
        const bool finite = isfinite(error);
        const double probability = finite ? sgmc_exp64(error > 0 ? -error / temperature : 0) : 0;
        const sgmc_block b = sgmc_philox(run.key, (uint32_t)c.team.chain, SGMC_STREAM_ACCEPT, iteration);
        c.probability += probability;
        c.blown_up += finite && error > 1000 * temperature;
        if (sgmc_uniform(b.word[0]) < probability) {
            c.accepted += 1;
            return;
        }
        c.density = c.current;
        c.team.each([&](int j) {
            c.x[j] = c.saved_x[j];
            c.g[j] = c.saved_g[j];
        });
    }
};
