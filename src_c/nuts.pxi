# The No-U-Turn loop, as sgmc/_engine/backends/numpy_nuts.py states it. With a max_depth of 0, it
# takes a whole trajectory as one step of several parts, and then a Metropolis test.
#
# Trees differ in size, so each lane is a machine that goes on from one gradient to its need of the
# next, and no lane waits for another before the end of the chunk.

cdef extern from * nogil:
    int count_bits "__builtin_popcountll"(uint64_t)


cdef enum:   # a row of coefficients. From SPLITS on, there are three for each split.
    TREE_TEMPERATURE
    TOLERANCE
    PARTS   # of a step that is not split
    SPLITS


cdef enum:
    DRIFT
    KICK
    KICK_BY_X


cdef enum:   # a chain's tallies, after those of metropolis.pxi
    GRADIENTS = 3
    SPLIT
    TOO_DEEP


cdef enum:   # what a lane waits for
    FIRST_GRADIENT
    WAY_OUT
    WAY_BACK
    NOTHING


cdef enum:   # how an attempt at a step stands
    UNFINISHED
    SOUND
    ROUGH
    WALLED


ctypedef struct Point:
    real *x                   # then p, then g, `dim` of each
    double log_density, energy


ctypedef struct Tree:
    int64_t lane, iteration, next_kept, kept
    int waits
    const real *row
    double temperature
    Point chosen, candidate   # the draw so far, of the trajectory and of its growing half
    Point base, walker        # the latest whole step's end, and where an attempt has got to
    Point[2] ends             # the earliest and the latest
    real *firsts              # x and p where each unfinished subtree begins,
    real *lasts               # and where the finished first half of each ends
    # The trajectory.
    double start_energy, log_weight, first_tries, accepted
    int64_t depth, steps, gradients, splits
    # Its growing half.
    double half_log_weight, merge_uniform
    int64_t leaves
    int forwards
    # The attempt.
    int64_t split, taken
    double least, most


cdef inline double dot(int64_t n, const real *a, const real *b, const real *c) noexcept nogil:
    """(a - b) . c, or a . c with no b. Four sums, so that the compiler may use vectors."""
    cdef double[4] sums = [0, 0, 0, 0]
    cdef int64_t i = 0, k
    while i + 4 <= n:
        for k in range(4):
            sums[k] += <double>(a[i + k] - (b[i + k] if b else 0)) * c[i + k]
        i += 4
    for k in range(i, n):
        sums[0] += <double>(a[k] - (b[k] if b else 0)) * c[k]
    return (sums[0] + sums[1]) + (sums[2] + sums[3])


cdef inline double log_sum(double a, double b) noexcept nogil:
    return max(a, b) + log1p(exp(-fabs(a - b)))


cdef inline void copy_point(Point *to, const Point *point, int64_t dim) noexcept nogil:
    memcpy(to.x, point.x, 3 * dim * sizeof(real))
    to.log_density, to.energy = point.log_density, point.energy


cdef inline void set_energy(Point *point, int64_t dim) noexcept nogil:
    point.energy = dot(dim, point.x + dim, NULL, point.x + dim) / 2 - point.log_density


cdef inline sgmc_block leaf_block(const Tile *tile, const Tree *t) noexcept nogil:
    return sgmc_philox(tile.run.key, tile.chain + t.lane, SGMC_STREAM_NOISE,
                       (<uint64_t>t.iteration << 32) + (<uint64_t>1 << t.depth) + t.leaves)


cdef inline bint turns(const Tree *t, const real *older, const real *newer,
                       int64_t dim) noexcept nogil:
    cdef double sign = 1 if t.forwards else -1
    return (sign * dot(dim, newer, older, older + dim) < 0
            or sign * dot(dim, newer, older, newer + dim) < 0)


cdef inline const real *step_coefficients(const Tree *t, real *sign) noexcept nogil:
    sign[0] = 1 if t.forwards == (t.waits == WAY_OUT) else -1
    return t.row + SPLITS + 3 * t.split


cdef inline void kick_by(int64_t n, output p, source x, source g, real kick,
                         real by_x) noexcept nogil:
    cdef int64_t j
    for j in range(n):
        p[j] = fma(kick, g[j], fma(by_x, x[j], p[j]))


cdef inline void add_multiple(int64_t n, output to, source x, real factor) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        to[i] = fma(factor, x[i], to[i])


cdef inline void kick_walker(Tree *t, int64_t dim) noexcept nogil:
    cdef real sign
    cdef const real *c = step_coefficients(t, &sign)
    cdef real *x = t.walker.x
    kick_by(dim, x + dim, x, x + 2 * dim, sign * c[KICK], sign * c[KICK_BY_X])


cdef void move_walker(Tile *tile, Tree *t) noexcept nogil:
    """Up to the point at which the next gradient is needed."""
    cdef real sign
    cdef const real *c = step_coefficients(t, &sign)
    cdef int64_t j, dim = tile.dim
    kick_walker(t, dim)
    add_multiple(dim, t.walker.x, t.walker.x + dim, sign * c[DRIFT])
    for j in range(dim):
        tile.x[j * tile.lanes + t.lane] = t.walker.x[j]


cdef void begin_attempt(Tile *tile, Tree *t, int way, int64_t split) noexcept nogil:
    t.waits, t.split, t.taken = way, split, 0
    t.least = t.most = t.base.energy
    copy_point(&t.walker, &t.base, tile.dim)
    move_walker(tile, t)


cdef void begin_half(Tile *tile, Tree *t) noexcept nogil:
    t.leaves = 0
    cdef sgmc_block block = leaf_block(tile, t)
    t.forwards, t.merge_uniform = block.word[1] & 1, sgmc_uniform(block.word[2])
    copy_point(&t.base, &t.ends[t.forwards], tile.dim)
    begin_attempt(tile, t, WAY_OUT, 0)


cdef void begin_trajectory(Tile *tile, const Chunk *chunk, Tree *t) noexcept nogil:
    cdef int64_t dim = tile.dim, first = t.iteration * dim
    cdef float *z = tile.momentum_noise.values
    t.row = chunk.rows + (t.iteration - chunk.first) * chunk.row_stride
    t.temperature = t.row[TREE_TEMPERATURE]
    sgmc_fill_normals(z, tile.run.key, SGMC_STREAM_MOMENTUM, tile.chain + t.lane, 1, first // 4,
                      (first % 4 + dim + 3) // 4)
    scale_noise(dim, t.chosen.x + dim, z + first % 4, root(t.row[TREE_TEMPERATURE]))
    set_energy(&t.chosen, dim)
    t.start_energy = t.chosen.energy
    t.log_weight = t.first_tries = t.accepted = t.depth = t.steps = t.gradients = t.splits = 0
    if chunk.max_depth:
        copy_point(&t.ends[0], &t.chosen, dim)
        copy_point(&t.ends[1], &t.chosen, dim)
        begin_half(tile, t)
    else:
        t.forwards, t.leaves = True, 0
        copy_point(&t.base, &t.chosen, dim)
        begin_attempt(tile, t, WAY_OUT, 0)


cdef void keep_draw(Tile *tile, const Chunk *chunk, Tree *t, bint diverging) noexcept nogil:
    cdef real *to = (chunk.draws + (tile.place + t.lane) * chunk.chain_stride
                     + t.kept * chunk.draw_size)
    cdef int64_t dim = tile.dim
    if tile.run.centre:
        map_lanes(tile, tile.mapped, t.chosen.x, 1)
    memcpy(to, tile.mapped if tile.run.centre else t.chosen.x, dim * sizeof(real))
    if chunk.draw_size > dim:   # in the order of NoUTurn.recorded
        to[dim], to[dim + 1], to[dim + 2] = diverging, t.chosen.energy, t.depth
        to[dim + 3], to[dim + 4] = t.gradients, t.accepted / t.steps
    t.kept += 1
    t.next_kept += chunk.thin


cdef void end_trajectory(Tile *tile, const Chunk *chunk, Tree *t, bint diverging) noexcept nogil:
    cdef double *tally = chunk.tallies + chunk.n_tallies * (tile.place + t.lane)
    cdef int64_t j
    cdef bint inside = True
    tally[PROBABILITY] += t.first_tries / t.steps
    tally[ACCEPTED] += t.accepted / t.steps
    tally[BLOWN_UP] += diverging
    tally[GRADIENTS] += t.gradients
    tally[SPLIT] += <double>t.splits / t.steps
    for j in range(tile.dim):
        tile.x[j * tile.lanes + t.lane] = t.chosen.x[j]
        inside &= within(tile, j * tile.lanes + t.lane)
    if inside:
        if t.iteration == t.next_kept:
            keep_draw(tile, chunk, t, diverging)
        t.iteration += 1
    elif t.iteration < tile.iteration or (t.iteration == tile.iteration
                                          and t.lane < tile.failed_lane):
        tile.status, tile.iteration, tile.failed_lane = DIVERGED, t.iteration, t.lane
    # Until the chunk ends, tile.iteration is the one that no lane need finish.
    if inside and t.iteration < tile.iteration + (t.lane < tile.failed_lane):
        begin_trajectory(tile, chunk, t)
    else:
        t.waits = NOTHING


cdef bint subtree_turns(Tree *t, int64_t dim) noexcept nogil:
    """Check each subtree that the new leaf completes, and keep what later checks need of it."""
    cdef int64_t n = t.leaves, level = 0, size = 2 * dim
    cdef real *leaf = t.base.x
    cdef real *first = t.firsts + size * count_bits(n)
    if n % 2 == 0:
        memcpy(first, leaf, size * sizeof(real))
        return False
    while n >> level & 1:
        first -= size
        if turns(t, first, leaf, dim) or (level and (
            turns(t, first, first + size, dim) or turns(t, t.lasts + size * level, leaf, dim)
        )):
            return True
        level += 1
    memcpy(t.lasts + size * level, leaf, size * sizeof(real))
    return False


cdef void merge_half(Tile *tile, const Chunk *chunk, Tree *t) noexcept nogil:
    cdef int64_t dim = tile.dim
    cdef Point *near = &t.ends[t.forwards]
    cdef const real *far = t.ends[1 - t.forwards].x
    cdef bint turned = turns(t, far, t.base.x, dim) or (t.depth and (
        turns(t, far, t.firsts, dim) or turns(t, near.x, t.base.x, dim)
    ))
    if t.merge_uniform < exp(t.half_log_weight - t.log_weight):
        t.chosen, t.candidate = t.candidate, t.chosen
    t.log_weight = log_sum(t.log_weight, t.half_log_weight)
    t.depth += 1
    if turned or t.depth == chunk.max_depth:
        chunk.tallies[chunk.n_tallies * (tile.place + t.lane) + TOO_DEEP] += not turned
        end_trajectory(tile, chunk, t, False)
    else:
        near[0], t.base = t.base, near[0]
        begin_half(tile, t)


cdef void add_leaf(Tile *tile, const Chunk *chunk, Tree *t) noexcept nogil:
    cdef double error = t.base.energy - t.start_energy, coldness = 1 / max(t.temperature, 1e-300)
    cdef double log_weight = max(-1e300, min(-error * coldness, 1e300))
    if error > 1000 * t.temperature:
        end_trajectory(tile, chunk, t, True)
        return
    t.accepted += acceptance(error, coldness)
    t.half_log_weight = log_sum(t.half_log_weight, log_weight) if t.leaves else log_weight
    if not t.leaves or (
        sgmc_uniform(leaf_block(tile, t).word[0]) < exp(log_weight - t.half_log_weight)
    ):
        copy_point(&t.candidate, &t.base, tile.dim)
    if subtree_turns(t, tile.dim):
        end_trajectory(tile, chunk, t, False)
        return
    t.leaves += 1
    if t.leaves == <int64_t>1 << t.depth:
        merge_half(tile, chunk, t)
    else:
        begin_attempt(tile, t, WAY_OUT, 0)


cdef void test_step(Tile *tile, const Chunk *chunk, Tree *t) noexcept nogil:
    cdef double chance = acceptance(t.base.energy - t.start_energy, 1 / max(t.temperature, 1e-300))
    if sgmc_uniform(leaf_block(tile, t).word[0]) < chance:
        t.chosen, t.base, t.accepted = t.base, t.chosen, 1
    end_trajectory(tile, chunk, t, False)


cdef int judge_attempt(const Chunk *chunk, Tree *t) noexcept nogil:
    cdef double energy = t.walker.energy
    cdef double tolerance = t.row[TOLERANCE] if t.split < chunk.splits else 1000
    if not isfinite(energy):
        return WALLED if t.taken > 2 else ROUGH
    t.least, t.most = min(t.least, energy), max(t.most, energy)
    if t.most - t.least > tolerance * t.temperature and chunk.splits:
        return ROUGH
    return SOUND if t.taken == <int64_t>t.row[PARTS] << t.split else UNFINISHED


cdef inline bint has_blown_up(const Tree *t, int64_t dim) noexcept nogil:
    """As against having left the density's support, which leaves the momentum finite or NaN."""
    cdef const real *p = t.walker.x + dim
    return isfinite(t.walker.energy) or dot(dim, p, NULL, p) == INFINITY


cdef void take_gradient(Tile *tile, const Chunk *chunk, Tree *t) noexcept nogil:
    """Go on until the lane needs another gradient, or has finished the chunk."""
    cdef int64_t j, dim = tile.dim
    cdef Point *point = &t.chosen if t.waits == FIRST_GRADIENT else &t.walker
    cdef int verdict
    for j in range(dim):
        point.x[2 * dim + j] = tile.g[j * tile.lanes + t.lane]
    point.log_density = tile.current[t.lane]
    if t.waits == FIRST_GRADIENT:
        begin_trajectory(tile, chunk, t)
        return
    kick_walker(t, dim)
    set_energy(point, dim)
    t.taken += 1
    t.gradients += 1
    verdict = judge_attempt(chunk, t)
    if t.waits == WAY_OUT and not t.split and verdict != UNFINISHED:
        t.steps += 1
        t.first_tries += acceptance(point.energy - t.start_energy, 1 / max(t.temperature, 1e-300))
    if verdict == UNFINISHED:
        move_walker(tile, t)
    elif t.waits == WAY_OUT and verdict == ROUGH and t.split < chunk.splits:
        t.splits += not t.split
        begin_attempt(tile, t, WAY_OUT, t.split + 1)
    elif verdict != (SOUND if t.waits == WAY_OUT else ROUGH):
        end_trajectory(tile, chunk, t,
                       t.waits == WAY_OUT and verdict == ROUGH and has_blown_up(t, dim))
    else:
        if t.waits == WAY_OUT:
            t.base, t.walker = t.walker, t.base
        if t.split:
            begin_attempt(tile, t, WAY_BACK, t.split - 1)
        elif chunk.max_depth:
            add_leaf(tile, chunk, t)
        else:
            test_step(tile, chunk, t)


cdef Tree *plant_trees(const Tile *tile, const Chunk *chunk) noexcept nogil:
    """In one block of memory, or NULL if there was none to be had."""
    cdef int64_t lane, j, dim = tile.dim, stack = 2 * dim * chunk.max_depth
    cdef int64_t each = 6 * 3 * dim + 2 * stack
    cdef Tree *trees = <Tree *>malloc(tile.lanes * (sizeof(Tree) + each * sizeof(real)))
    cdef Tree *t
    cdef real *space
    for lane in range(tile.lanes if trees else 0):
        t, space = trees + lane, <real *>(trees + tile.lanes) + lane * each
        t.lane, t.iteration, t.next_kept, t.kept = lane, chunk.first, chunk.next_kept, 0
        t.waits = FIRST_GRADIENT
        t.chosen.x, t.candidate.x, t.base.x = space, space + 3 * dim, space + 6 * dim
        t.walker.x, t.ends[0].x, t.ends[1].x = space + 9 * dim, space + 12 * dim, space + 15 * dim
        t.firsts, t.lasts = space + 18 * dim, space + 18 * dim + stack
        for j in range(dim):
            t.chosen.x[j] = tile.x[j * tile.lanes + lane]
    return trees


cdef void nuts(Tile *tile, const Chunk *chunk) noexcept nogil:
    cdef Tree *trees = plant_trees(tile, chunk)
    cdef int64_t lane, busy = tile.lanes if chunk.first < chunk.end else 0
    if not trees:
        tile.status, tile.iteration = NO_MEMORY, chunk.first
        return
    tile.iteration = chunk.end
    while busy and gradient(tile, 0, tile.current):
        for lane in range(tile.lanes):
            if trees[lane].waits != NOTHING:
                take_gradient(tile, chunk, trees + lane)
                busy -= trees[lane].waits == NOTHING
    for lane in range(tile.lanes):
        tile.iteration = min(tile.iteration, trees[lane].iteration)
    free(trees)
