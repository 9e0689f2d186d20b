/* One fused update, between gradients that come from elsewhere. The build defines LOOP. */
#include "loops.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS)
staged(const Layout layout, const Run run, const State state, const Chunk chunk, const Stage stage)
{
    Grid team(layout);
    Chain<Grid> c(team, run.key);
    const int64_t own = team.chain * team.dim;
    c.x = state.position + own;
    c.p = state.momentum + own;
    c.g = stage.gradient + own;
    c.saved_x = stage.saved + 2 * own;
    c.saved_g = c.saved_x + team.dim;
    c.memory = state.memory + team.chain * run.memory;
    c.learning = (real)stage.learning;

    LOOP::Coefficients row;
    row.load(chunk, stage.iteration);
    const int number = (int)stage.number, stages = LOOP::stages(run, row);
    const bool tests = run.metropolis, last = number == stages - 1;

    /* A block writes only its own line of the ledger. It reads the others' only in the last stage,
     * which changes no energy. */
    enum { KINETIC, CURRENT, DENSITY, ENTRIES };
    double *lines = stage.ledger + team.chain * team.parts * ENTRIES;
    double *line = lines + team.part * ENTRIES;
    if (tests) {
        c.current = line[CURRENT];
        c.density = stage.density ? stage.density[team.chain] : line[DENSITY];
        if (last)
            for (int k = threadIdx.x; k < team.parts; k += blockDim.x)
                c.kinetic += lines[k * ENTRIES + KINETIC];
    }

    LOOP::update(c, run, row, stage.iteration, number);

    if (tests) {
        const double kinetic = team.sum(c.kinetic);
        if (threadIdx.x == 0) {
            if (!last) line[KINETIC] = kinetic + (number ? line[KINETIC] : 0);
            line[CURRENT] = c.current;
            line[DENSITY] = c.density;
        }
        if (last) c.add_tallies(state);
    }
    if (last) c.within(run.limit, state, stage.iteration - chunk.first);
}
