/* One fused update, between gradients that come from elsewhere. The build defines LOOP and TEAM. */
#include "loops.cuh"
#include "metric.cuh"

/* Stage `number` of an iteration. A new `gradient` comes in `parts` that add up to it, as does a new
 * log `density`. metric.cuh says what `coupled` is. */
extern "C" __global__ void __launch_bounds__(MOST_THREADS)
staged(const Layout layout, const Run run, const Metric metric, const State state, const Chunk chunk,
       const Draws draws, const Stage stage, const int64_t iteration, const int64_t number,
       const int64_t draw, const real *gradient, const real *coupled, const int64_t parts,
       const double *density, const int64_t density_parts)
{
    TEAM team(layout);
    if (team.chain >= layout.chains) return;
    Chain<TEAM> c(team, run.key, chunk);
    const int64_t own = team.chain * team.dim;
    c.x = state.position + own;
    c.p = state.momentum + own;
    c.g = stage.gradient + own;
    c.saved_x = stage.saved + 2 * own;
    c.saved_g = c.saved_x + team.dim;
    real *memory = c.squares = state.memory + team.chain * run.memory;
    if (LOOP::HAS_THERMOSTAT) c.friction = *memory;

    if (gradient) pull_back(team, metric, stage, gradient, coupled, parts);

    LOOP::Coefficients row;
    row.load(chunk, iteration);
    const bool tests = run.metropolis, last = number == LOOP::stages(run, row) - 1;

    /* A part writes only its own line of the ledger. It reads the others' only in the last stage,
     * which changes no energy. */
    enum { KINETIC, CURRENT, DENSITY, ENTRIES };
    double *lines = stage.ledger + team.chain * team.parts * ENTRIES;
    double *line = lines + team.part * ENTRIES;
    if (tests) {
        double share = 0;
        for (int64_t k = team.thread; k < density_parts; k += team.threads)
            share += density[team.chain * density_parts + k];
        c.current = line[CURRENT];
        c.density = density ? team.sum(share) : line[DENSITY];
        if (last)
            for (int k = team.thread; k < team.parts; k += team.threads)
                c.kinetic += lines[k * ENTRIES + KINETIC];
    }

    LOOP::update(c, run, row, iteration, (int)number);

    if (LOOP::HAS_THERMOSTAT && team.leads()) *memory = c.friction;
    if (tests) {
        const double kinetic = team.sum(c.kinetic);
        if (team.thread == 0) {
            if (!last) line[KINETIC] = kinetic + (number ? line[KINETIC] : 0);
            line[CURRENT] = c.current;
            line[DENSITY] = c.density;
        }
        if (last) c.add_tallies(state, state);
    }
    if (last) c.within(run.limit, state, iteration - chunk.first);
    place_or_begin(team, metric, stage, state.position, draws, draw);
}
