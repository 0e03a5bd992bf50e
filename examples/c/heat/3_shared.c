// The third step: the strips are shared data, so neardag exchanges the halos. A step is one launch, and two are replayed.
#include <neardag_mpi.h>

#include "heat.h"

// Reads a column of either neighbour and its own strip, and writes that strip of the next step.
static int relax_strip(const neardag_call *call) {
    const struct plate *p = call->argument;
    const double *left = call->views[0].data, *right = call->views[2].data;
    // Beyond the plate's edge there is no neighbour. The ghost columns are no longer written, and so stay cold.
    const double *cold = column(p, 0, 0);
    relax(p->rows, WIDTH, left ? left : cold, call->views[1].data, right ? right : cold, call->views[3].data);
    return 0;
}

static int owner(uint64_t strip, void *plate) { return (int)(strip / (((const struct plate *)plate)->cols / WIDTH)); }

static size_t strip_bytes(uint64_t strip, void *plate) {
    (void)strip;
    return WIDTH * ((const struct plate *)plate)->rows * sizeof(double);
}

// A grid of all the ranks' strips of one array, of which this rank lends its own.
static neardag_grid share(neardag_scope *s, struct plate *p, int k, size_t strips) {
    neardag_collection all = {0};
    neardag_grid grid = {0};
    neardag_data *members = calloc(strips, sizeof *members);
    neardag_collect(s, "u", owner, strip_bytes, p, &all);
    for (size_t j = 0; j < strips; j++) {
        neardag_get(s, all, j, &members[j]);
        if (owner(j, p) == p->rank) neardag_lend_shared(s, members[j], column(p, k, 1 + j * WIDTH % p->cols), strip_bytes(j, p));
    }
    neardag_make_grid(s, members, 1, &strips, &grid);
    free(members);
    return grid;
}

static void launch_step(neardag_scope *s, const struct plate *p, neardag_grid old, neardag_grid next, size_t strips) {
    const size_t column_bytes = p->rows * sizeof(double);
    const neardag_projection projections[] = {
        {.grid = old, .mode = NEARDAG_READ, .offset = {-1}, .start = (WIDTH - 1) * column_bytes, .bytes = column_bytes},
        {.grid = old, .mode = NEARDAG_READ},
        {.grid = old, .mode = NEARDAG_READ, .offset = {1}, .bytes = column_bytes},
        {.grid = next, .mode = NEARDAG_WRITE},
    };
    const neardag_task task = {.body = relax_strip, .argument = p, .name = "relax"};
    neardag_launch(s, &task, &(neardag_domain){.dimensions = 1, .end = {strips}}, projections, 4);
}

int main(int argc, char **argv) {
    struct plate p = set_up(argc, argv);
    const size_t strips = p.cols / WIDTH * (size_t)p.ranks;
    neardag_runtime *rt = NULL;
    neardag_scope *s;
    neardag_recording two_steps = {0};
    if (neardag_mpi_create(NULL, MPI_COMM_WORLD, &rt)) stop(neardag_message());
    start_clock(&p);
    if (neardag_begin_shared(rt, &s)) stop(neardag_message());

    const neardag_grid even = share(s, &p, 0, strips), odd = share(s, &p, 1, strips);
    neardag_record_begin(s);
    launch_step(s, &p, even, odd, strips);
    launch_step(s, &p, odd, even, strips);
    neardag_record_end(s, &two_steps);
    neardag_replay(s, two_steps, (uint64_t)p.steps / 2);
    if (p.steps % 2) launch_step(s, &p, even, odd, strips);

    if (neardag_end(s)) stop(neardag_message());
    report(&p);
    neardag_destroy(rt);
    return finish(&p);
}
