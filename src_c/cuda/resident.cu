/* A whole chunk in one launch, which leaves the state `before` it as it was.
 * The build defines LOOP, TARGET and its ARGUMENTS. */
#include "analytic.cuh"
#include "glm.cuh"
#include "loops.cuh"

typedef TARGET::Team Team;

SGMC_INLINE void run_chain(const Layout &layout, const Run &run, const Metric &metric,
                           const bool has_metric, const State &before, const State &state,
                           const Chunk &chunk, const Draws &draws, const ARGUMENTS &model)
{
    Team team(layout);
    if (team.chain >= layout.chains) return;
    TARGET target(team, model, run.key, (uint32_t)team.chain);
    Chain<Team> c(team, run.key, chunk);
    c.x = team.vector(), c.p = team.vector(), c.g = team.vector();
    c.saved_x = team.vector(), c.squares = c.saved_g = team.vector();   // no loop here uses both
    Team::Vector limit = team.vector(), mapped = team.vector(), gradient = team.vector();

    const int64_t own = team.chain * team.dim;
    const bool scales = LOOP::SCALES && run.epsilon;
    team.each([&](int j) {
        c.x[j] = before.position[own + j];
        if (LOOP::KEEPS_MOMENTUM) c.p[j] = before.momentum[own + j];
        if (scales) c.squares[j] = before.memory[own + j];
        limit[j] = run.limit[j];
    });
    if (LOOP::HAS_THERMOSTAT) c.friction = before.memory[team.chain];
    auto map_position = [&] {
        team.each([&](int j) { mapped[j] = has_metric ? metric.centre[j] : c.x[j]; });
        if (has_metric) team.add_linear(metric.forward, mapped, c.x);
    };

    LOOP::Coefficients row;
    row.load(chunk, chunk.first);
    int64_t next_kept = draws.next_kept;
    /* Threads may write far apart, but the copy to the host is slower still. */
    real *draw = draws.values + own * draws.count;
    for (int64_t iteration = chunk.first; iteration < chunk.end; iteration++) {
        if (chunk.row_stride) row.load(chunk, iteration);
        const bool carried = iteration > chunk.first && !target.is_random();
        const int stages = LOOP::stages(run, row);
        _Pragma("unroll 1")
        for (int stage = 0; stage < stages; stage++) {
            if (const Need need = LOOP::need(run, row, stage, carried)) {
                map_position();
                const int64_t index = LOOP::first_index(run, iteration) + stage;
                target.evaluate(mapped, gradient, index, need == GRADIENT_AND_DENSITY, c.density);
                team.each([&](int j) { c.g[j] = has_metric ? 0 : gradient[j]; });
                if (has_metric) team.add_linear(metric.backward, c.g, gradient);
            }
            LOOP::update(c, run, row, iteration, stage);
        }
        if (!c.within(limit, state, iteration - chunk.first)) return;
        if (iteration == next_kept) {
            map_position();
            team.each([&](int j) { draw[j] = mapped[j]; });
            draw += team.dim;
            next_kept += draws.thin;
        }
    }

    team.each([&](int j) {
        state.position[own + j] = c.x[j];
        if (LOOP::KEEPS_MOMENTUM) state.momentum[own + j] = c.p[j];
        if (scales) state.memory[own + j] = c.squares[j];
    });
    if (LOOP::HAS_THERMOSTAT && team.leads()) state.memory[team.chain] = c.friction;
    if (LOOP::TESTS) c.add_tallies(before, state);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, Team::BLOCKS_AT_ONCE)
resident(const Layout layout, const Run run, const Metric metric, const State before,
         const State state, const Chunk chunk, const Draws draws, const ARGUMENTS model)
{
    /* A scalar step is so short that asking about the metric would be a good part of it. */
    if (Team::SCALAR && !metric.centre)
        run_chain(layout, run, metric, false, before, state, chunk, draws, model);
    else
        run_chain(layout, run, metric, metric.centre, before, state, chunk, draws, model);
}
