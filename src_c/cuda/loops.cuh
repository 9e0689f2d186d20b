/* The three loops, as in langevin.pxi, friction.pxi and leapfrog.pxi.
 *
 * An iteration is a run of stages. Each is a gradient, if `need` says so, and then an `update`.
 * resident.cu takes them all in one launch, and staged.cu one update a launch. */
#pragma once

#include "teams.cuh"
#include "trajectory.h"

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
    SGMC_METHOD real read(int k, int j) const { return values[k * width + (width > 1) * j]; }
    SGMC_METHOD real at(int k, int j) const { return width == 1 ? shared[k] : read(k, j); }
};

template <class Team> struct Chain {
    Team &team;
    typename Team::Normals noise, momentum_noise;
    typename Team::Vector x, p, g, saved_x, saved_g;
    double density = 0;   // at the latest gradient that came with one
    double current = 0;   // the log density where the trajectory began
    double kinetic = 0;   // this thread's share of the change along the trajectory
    double probability = 0, accepted = 0, blown_up = 0;
    real *memory;         // with the rate of RMSprop's learning, in the staged kernels only
    real learning;

    SGMC_METHOD Chain(Team &team, uint64_t key)
        : team(team), noise{key, (uint32_t)team.chain, SGMC_STREAM_NOISE},
          momentum_noise{key, (uint32_t)team.chain, SGMC_STREAM_MOMENTUM} {}

    SGMC_METHOD void redraw_momentum(int64_t iteration, real sd)
    {
        team.each([&](int j) { p[j] = sd * momentum_noise.at(iteration * team.dim + j); });
    }

    /* RMSprop's scale, as sgmc/_core/metric.py states it. A `fresh` gradient is learned from first. */
    SGMC_METHOD real scale(const Run &run, int j, bool fresh)
    {
        if (!Team::STAGED || !run.epsilon) return 1;
        if (fresh && learning) memory[j] = sgmc_fma(learning, sgmc_fma(g[j], g[j], -memory[j]), memory[j]);
        return 1 / (real)sqrt((real)run.epsilon + (real)sqrt(memory[j]));
    }

    SGMC_METHOD void begin_test(bool has_gradient)
    {
        current = density;
        kinetic = 0;
        team.each([&](int j) {
            saved_x[j] = x[j];
            saved_g[j] = has_gradient ? g[j] : 0;
        });
    }

    /* The rule that sgmc/_engine/metropolis.py states. Every thread reaches the same verdict. */
    SGMC_METHOD void test(const Run &run, double temperature, int64_t iteration)
    {
        const double error = team.sum(kinetic) + (current - density);
        const bool finite = isfinite(error);
        const double chance = finite ? sgmc_exp64(error > 0 ? -error / temperature : 0) : 0;
        const sgmc_block b = sgmc_philox(run.key, (uint32_t)team.chain, SGMC_STREAM_ACCEPT, iteration);
        probability += chance;
        blown_up += finite && error > 1000 * temperature;
        if (sgmc_uniform(b.word[0]) < chance) {
            accepted += 1;
            return;
        }
        density = current;
        team.each([&](int j) {
            x[j] = saved_x[j];
            g[j] = saved_g[j];
        });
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
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int)
    {
        c.team.each([&](int j) {
            auto at = [&](int k) { return Team::SCALAR ? row[k] : row.at(k, j); };
            const real z = c.noise.at(iteration * c.team.dim + j), s = c.scale(run, j, true);
            c.x[j] = sgmc_fma(at(DRIFT) * s * s, c.g[j], sgmc_fma(at(SPREAD) * s, z, c.x[j]));
        });
    }
};

/* A stage takes a gradient and the moves up to the next one. In the staged kernels, an integrator
 * that moves before its first gradient opens with a stage of its own, and a Metropolis test closes
 * with one. */
struct Friction {
    enum { REDRAWN_SD, FIRST_KICK, STEP, TEMPERATURE, MOVES, COEFFICIENTS = MOVES + SGMC_MOVE_LENGTH };
    typedef Row<COEFFICIENTS> Coefficients;
    static constexpr bool KEEPS_MOMENTUM = true, TESTS = false;

    SGMC_INLINE int stages(const Run &run, const Coefficients &)
    {
        return (int)(run.n_steps + (run.kicked > 0) + run.metropolis);
    }

    SGMC_INLINE int64_t first_index(const Run &run, int64_t iteration) { return iteration * run.n_steps; }
    SGMC_INLINE Need need(const Run &, const Coefficients &, int, bool) { return GRADIENT; }

    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int stage)
    {
        if (stage == 0 && (run.refresh || iteration == 0)) c.redraw_momentum(iteration, row[REDRAWN_SD]);
        const int64_t first = first_index(run, iteration);
        if constexpr (Team::STAGED) {
            if (run.thermostat) return thermostat_move(c, row, first);
            const int step = stage - (run.kicked > 0);
            if (run.metropolis && step < 0) c.begin_test(false);
            if (step == run.n_steps) return c.test(run, row[TEMPERATURE], iteration);
            for (int k = run.kicked; step >= 0 && k < run.moves; k++)
                move(c, run, row, (first + step) * run.moves + k, k, k == run.kicked, step == 0);
            for (int k = 0; step + 1 < run.n_steps && k < run.kicked; k++)
                move(c, run, row, (first + step + 1) * run.moves + k, k, false, false);
        } else {
            move(c, run, row, first + stage, 0, true, stage == 0);
        }
    }

    /* Move number `k` of a step, on the normals of vector `index`. */
    template <class Team>
    SGMC_INLINE void move(Chain<Team> &c, const Run &run, const Coefficients &row, int64_t index,
                          int k, bool kicked, bool opens)
    {
        const real share = opens && run.refresh ? row[FIRST_KICK] : 1;
        c.team.each([&](int j) {
            const real z = c.noise.at(index * c.team.dim + j), s = c.scale(run, j, kicked);
            const real g = kicked ? s * share * c.g[j] : 0, p = c.p[j];
            real own[SGMC_MOVE_LENGTH];
            SGMC_UNROLL
            for (int name = 0; name < SGMC_MOVE_LENGTH; name++) {
                const int place = MOVES + k * SGMC_MOVE_LENGTH + name;
                own[name] = Team::SCALAR ? row[place] : Team::STAGED ? row.read(place, j) : row.at(place, j);
                if (name < SGMC_PP) own[name] *= s;
            }
            sgmc_move(&c.x[j], &c.p[j], g, z, own, 1);
            if (Team::STAGED && run.metropolis) c.kinetic += .5 * row[STEP] * g * ((double)p + c.p[j]);
        });
    }

    /* For a team of one block, whose sums are those of the whole chain. */
    template <class Team>
    SGMC_INLINE void thermostat_move(Chain<Team> &c, const Coefficients &row, int64_t index)
    {
        const real h = row[STEP];
        real friction = c.memory[0];
        auto adjust = [&] {
            double total = 0;
            c.team.each([&](int j) { total += (double)c.p[j] * c.p[j]; });
            friction += h / 2 * (c.team.sum(total) / c.team.dim - row[TEMPERATURE]);
        };
        c.team.each([&](int j) { c.p[j] = sgmc_fma(h, c.g[j], c.p[j]); });
        adjust();
        const real damping = (real)sgmc_exp64(-h * friction < 50 ? -h * friction : 50);
        c.team.each([&](int j) {
            const real kicked = c.p[j], z = c.noise.at(index * c.team.dim + j);
            c.p[j] = sgmc_fma(damping, kicked, row[MOVES + SGMC_PZ] * z);
            c.x[j] = sgmc_fma(h / 2, kicked + c.p[j], c.x[j]);
        });
        adjust();
        if (c.team.leads()) c.memory[0] = friction;
    }
};

/* Stages 0 to LENGTH - 1 kick and drift, and stage LENGTH closes the trajectory. The Metropolis
 * test is one more, since blocks that share a chain can pool their energy only between launches.
 * Here p holds h times the momentum, as sgmc_leap wants. */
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
        const real h_squared = row[STEP] * row[STEP];
        if (stage == 0) c.redraw_momentum(iteration, row[STEP] * row[MOMENTUM_SD]);
        if (stage == 0 && run.metropolis) {
            c.begin_test(true);
            add_kinetic(c, 0, -.5 / h_squared);
        }
        if (stage < length) {
            const real kick = stage ? h_squared : h_squared / 2;
            c.team.each([&](int j) { sgmc_leap(&c.x[j], &c.p[j], kick, c.g[j]); });
        } else if (stage > length) {
            c.test(run, row[TEMPERATURE], iteration);
        } else if (run.metropolis) {
            add_kinetic(c, h_squared / 2, .5 / h_squared);
        }
    }

    template <class Team> SGMC_INLINE void add_kinetic(Chain<Team> &c, real kick, double factor)
    {
        c.team.each([&](int j) {
            const double v = sgmc_fma(kick, c.g[j], c.p[j]);
            c.kinetic += factor * v * v;
        });
    }
};
