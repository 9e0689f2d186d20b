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
    typename Team::Vector squares;   // RMSprop's
    double density = 0;   // at the latest gradient that came with one
    double current = 0;   // the log density where the trajectory began
    double kinetic = 0;   // this thread's share of the change along the trajectory
    double probability = 0, accepted = 0, blown_up = 0;
    real friction = 0;    // a thermostat's
    const real learning;

    SGMC_METHOD Chain(Team &team, uint64_t key, const Chunk &chunk)
        : team(team), noise{key, (uint32_t)team.chain, SGMC_STREAM_NOISE},
          momentum_noise{key, (uint32_t)team.chain, SGMC_STREAM_MOMENTUM},
          learning((real)chunk.learning) {}

    SGMC_METHOD void redraw_momentum(int64_t iteration, real sd)
    {
        team.each([&](int j) { p[j] = sd * momentum_noise.at(iteration * team.dim + j); });
    }

    /* RMSprop's scale, as sgmc/_core/metric.py states it. A `fresh` gradient is learned from first. */
    SGMC_METHOD real scale(const Run &run, int j, bool fresh)
    {
        if (!run.epsilon) return 1;
        if (fresh && learning)
            squares[j] = sgmc_fma(learning, sgmc_fma(g[j], g[j], -squares[j]), squares[j]);
        return 1 / (real)sqrt((real)run.epsilon + (real)sqrt(squares[j]));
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

    SGMC_METHOD void add_tallies(const State &before, const State &after) const
    {
        if (!after.tallies || !team.leads()) return;
        const int64_t own = 3 * team.chain;
        after.tallies[own] = before.tallies[own] + probability;
        after.tallies[own + 1] = before.tallies[own + 1] + accepted;
        after.tallies[own + 2] = before.tallies[own + 2] + blown_up;
    }
};

/* What a loop has, unless it says otherwise. A kernel leaves out the code for the rest. */
struct Loop {
    static constexpr bool KEEPS_MOMENTUM = false, TESTS = false, SCALES = false, HAS_THERMOSTAT = false;

    /* `carried`: the last iteration left an exact gradient at this position. */
    template <class Row> SGMC_INLINE Need need(const Run &, const Row &, int stage, bool carried)
    {
        return GRADIENT;
    }

    template <class Row> SGMC_INLINE int stages(const Run &run, const Row &) { return (int)run.n_steps; }

    /* The number of the gradient that an iteration's first stage would take. */
    SGMC_INLINE int64_t first_index(const Run &run, int64_t iteration) { return iteration * run.n_steps; }
};

template <bool RMSPROP> struct Langevin : Loop {
    enum { DRIFT, SPREAD, COEFFICIENTS };
    typedef Row<COEFFICIENTS> Coefficients;
    static constexpr bool SCALES = RMSPROP;

    SGMC_INLINE int stages(const Run &, const Coefficients &) { return 1; }
    SGMC_INLINE int64_t first_index(const Run &, int64_t iteration) { return iteration; }

    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int)
    {
        c.team.each([&](int j) {
            auto at = [&](int k) { return Team::SCALAR ? row[k] : row.at(k, j); };
            const real z = c.noise.at(iteration * c.team.dim + j), s = SCALES ? c.scale(run, j, true) : 1;
            c.x[j] = sgmc_fma(at(DRIFT) * s * s, c.g[j], sgmc_fma(at(SPREAD) * s, z, c.x[j]));
        });
    }
};

/* What the three forms of the friction loop share. */
struct WithMomentum : Loop {
    enum { REDRAWN_SD, FIRST_KICK, STEP, TEMPERATURE, MOVES, COEFFICIENTS = MOVES + SGMC_MOVE_LENGTH };
    typedef Row<COEFFICIENTS> Coefficients;
    static constexpr bool KEEPS_MOMENTUM = true;

    template <class Team>
    SGMC_INLINE void open(Chain<Team> &c, const Run &run, const Coefficients &row, int64_t iteration)
    {
        if (run.refresh || iteration == 0) c.redraw_momentum(iteration, row[REDRAWN_SD]);
    }

    SGMC_INLINE real kick_share(const Run &run, const Coefficients &row, int step)
    {
        return step == 0 && run.refresh ? row[FIRST_KICK] : 1;
    }
};

/* For an integrator of one move, whose coefficients can stay in registers. */
struct Friction : WithMomentum {
    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int stage)
    {
        if (stage == 0) open(c, run, row, iteration);
        const int64_t index = first_index(run, iteration) + stage;
        const real share = kick_share(run, row, stage);
        c.team.each([&](int j) {
            real move[SGMC_MOVE_LENGTH];
            SGMC_UNROLL
            for (int name = 0; name < SGMC_MOVE_LENGTH; name++)
                move[name] = Team::SCALAR ? row[MOVES + name] : row.at(MOVES + name, j);
            sgmc_move(&c.x[j], &c.p[j], share * c.g[j], c.noise.at(index * c.team.dim + j), move, 1);
        });
    }
};

/* For any integrator, with RMSprop or without. A stage takes a gradient and the moves up to the
 * next one. An integrator that moves before its first gradient opens with a stage of its own. A
 * Metropolis test, which only the staged kernels have, closes with one. */
struct Splitting : WithMomentum {
    static constexpr bool SCALES = true;

    SGMC_INLINE int opening(const Run &run) { return run.kicked > 0; }

    SGMC_INLINE int stages(const Run &run, const Coefficients &)
    {
        return (int)(opening(run) + run.n_steps + run.metropolis);
    }

    SGMC_INLINE int64_t first_index(const Run &run, int64_t iteration)
    {
        return iteration * run.n_steps - opening(run);
    }

    SGMC_INLINE Need need(const Run &run, const Coefficients &, int stage, bool)
    {
        return stage < opening(run) ? NOTHING : GRADIENT;
    }

    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int stage)
    {
        if (stage == 0) open(c, run, row, iteration);
        const int step = stage - opening(run), moves = (int)run.moves, kicked = (int)run.kicked;
        const bool tests = Team::STAGED && run.metropolis;
        if (tests && step < 0) c.begin_test(false);
        if (tests && step == run.n_steps) return c.test(run, row[TEMPERATURE], iteration);

        /* From `moves` on, they are those of the next step. */
        const int first = step < 0 ? moves : kicked, end = step + 1 < run.n_steps ? moves + kicked : moves;
        const int64_t index = (first_index(run, iteration) + stage) * moves;
        const real share = kick_share(run, row, step);
        _Pragma("unroll 1")
        for (int k = first; k < end; k++) {
            const int place = MOVES + (k < moves ? k : k - moves) * SGMC_MOVE_LENGTH;
            c.team.each([&](int j) {
                const real z = c.noise.at((index + k) * c.team.dim + j), s = c.scale(run, j, k == kicked);
                const real g = k == kicked ? s * share * c.g[j] : 0, p = c.p[j];
                real move[SGMC_MOVE_LENGTH];
                SGMC_UNROLL
                for (int name = 0; name < SGMC_MOVE_LENGTH; name++)
                    move[name] = row.read(place + name, j) * (name < SGMC_PP ? s : 1);
                sgmc_move(&c.x[j], &c.p[j], g, z, move, 1);
                if (tests) c.kinetic += .5 * row[STEP] * g * ((double)p + c.p[j]);
            });
        }
    }
};

/* For a team of at most one block, whose sums are those of the whole chain. */
struct Thermostat : WithMomentum {
    static constexpr bool HAS_THERMOSTAT = true;

    template <class Team>
    SGMC_INLINE void update(Chain<Team> &c, const Run &run, const Coefficients &row,
                            int64_t iteration, int stage)
    {
        if (stage == 0) open(c, run, row, iteration);
        const int64_t index = first_index(run, iteration) + stage;
        const real h = row[STEP];
        auto adjust = [&] {
            double total = 0;
            c.team.each([&](int j) { total += (double)c.p[j] * c.p[j]; });
            c.friction += h / 2 * (c.team.sum(total) / c.team.dim - row[TEMPERATURE]);
        };
        c.team.each([&](int j) { c.p[j] = sgmc_fma(h, c.g[j], c.p[j]); });
        adjust();
        const real damping = (real)sgmc_exp64(-h * c.friction < 50 ? -h * c.friction : 50);
        c.team.each([&](int j) {
            const real kicked = c.p[j], z = c.noise.at(index * c.team.dim + j);
            c.p[j] = sgmc_fma(damping, kicked, row[MOVES + SGMC_PZ] * z);
            c.x[j] = sgmc_fma(h / 2, kicked + c.p[j], c.x[j]);
        });
        adjust();
    }
};

/* Stages 0 to LENGTH - 1 kick and drift, and stage LENGTH closes the trajectory. The Metropolis
 * test is one more, since blocks that share a chain can pool their energy only between launches.
 * Here p holds h times the momentum, as sgmc_leap wants. */
struct Leapfrog : Loop {
    enum { STEP, MOMENTUM_SD, TEMPERATURE, LENGTH, COEFFICIENTS };
    typedef Row<COEFFICIENTS> Coefficients;
    static constexpr bool TESTS = true;

    SGMC_INLINE int stages(const Run &run, const Coefficients &row)
    {
        return (int)row[LENGTH] + 1 + (int)run.metropolis;
    }

    SGMC_INLINE int64_t first_index(const Run &run, int64_t iteration)
    {
        return iteration * (run.n_steps + 1);
    }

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
