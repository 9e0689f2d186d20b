/* Targets with a formula and no data.
 *
 * A target names its Team. `evaluate` sets g to gradient number `index` at x, and `density` too
 * if it is wanted. */
#pragma once

#include "teams.cuh"

template <class T> struct NoisyTarget {
    typedef T Team;
    typedef typename Team::Vector Vector;

    Team &team;
    const Analytic &model;
    const real sd;
    typename Team::Normals noise;

    SGMC_METHOD NoisyTarget(Team &team, const Analytic &model, uint64_t key, uint32_t chain)
        : team(team), model(model), sd((real)model.noise),
          noise{key, chain, SGMC_STREAM_GRADIENT_NOISE} {}

    SGMC_METHOD bool is_random() const { return sd != 0; }

    SGMC_METHOD void add_noise(Vector &g, int64_t index)
    {
        if (!is_random()) return;
        team.each([&](int j) { g[j] = sgmc_fma(sd, noise.at(index * team.dim + j), g[j]); });
    }
};

struct DoubleWell : NoisyTarget<Thread<1>> {
    using NoisyTarget::NoisyTarget;

    SGMC_METHOD void evaluate(const Vector &x, Vector &g, int64_t index, bool wanted, double &density)
    {
        g[0] = 0;
        add_noise(g, index);
        g[0] = sgmc_fma(4 * x[0], sgmc_fma(-x[0], x[0], 1), g[0]);
        if (wanted) {
            const double square = (double)x[0] * x[0];
            density = square * (2 - square);
        }
    }
};

template <class Team> struct Gaussian : NoisyTarget<Team> {
    typedef typename Team::Vector Vector;

    Vector gap;

    SGMC_METHOD Gaussian(Team &team, const Analytic &model, uint64_t key, uint32_t chain)
        : NoisyTarget<Team>(team, model, key, chain), gap(team.vector()) {}

    SGMC_METHOD void evaluate(const Vector &x, Vector &g, int64_t index, bool wanted, double &density)
    {
        const Team &team = this->team;
        team.each([&](int j) {
            gap[j] = this->model.mean[j] - x[j];
            g[j] = 0;
        });
        team.add_linear(this->model.precision, g, gap);
        if (wanted) {
            double total = 0;
            team.each([&](int j) { total += (double)gap[j] * g[j]; });
            density = -team.sum(total) / 2;
        }
        this->add_noise(g, index);
    }
};
