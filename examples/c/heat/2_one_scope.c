// The second step: one scope has all the steps, and MPI's messages are tasks in it. No step waits for the whole of the last.
#include <neardag_mpi.h>

#include "heat.h"

// Reads a strip and its neighbours, each of which is a strip or a ghost column.
static int relax_strip(const neardag_call *call) {
    const size_t rows = *(const size_t *)call->argument;
    const double *left = call->views[0].data;
    left += call->views[0].bytes / sizeof(double) - rows;
    relax(rows, WIDTH, left, call->views[1].data, call->views[2].data, call->views[3].data);
    return 0;
}

struct message {
    int rows, peer, tag;
    // Which column of the datum it is.
    size_t col;
};

static int start_send(const neardag_call *call, MPI_Request *request) {
    const struct message *m = call->argument;
    const double *strip = call->views[0].data;
    return MPI_Isend(strip + m->col * (size_t)m->rows, m->rows, MPI_DOUBLE, m->peer, m->tag, MPI_COMM_WORLD, request);
}

static int start_receive(const neardag_call *call, MPI_Request *request) {
    const struct message *m = call->argument;
    return MPI_Irecv(call->views[0].data, m->rows, MPI_DOUBLE, m->peer, m->tag, MPI_COMM_WORLD, request);
}

// Sends `peer` a column of `strip`, and receives its column into `ghost`.
static void exchange(neardag_scope *s, neardag_data strip, neardag_data ghost, struct message m) {
    neardag_task task = {.count = 1, .argument = &m, .argument_bytes = sizeof m, .name = "halo", .priority = 1};
    task.accesses = &(neardag_access){ghost, NEARDAG_WRITE};
    neardag_mpi_submit(s, &task, start_receive);
    task.accesses = &(neardag_access){strip, NEARDAG_READ};
    neardag_mpi_submit(s, &task, start_send);
}

int main(int argc, char **argv) {
    struct plate p = set_up(argc, argv);
    const size_t strips = p.cols / WIDTH, column_bytes = p.rows * sizeof(double);
    neardag_runtime *rt;
    neardag_scope *s;
    if (neardag_create(NULL, &rt)) stop(neardag_message());
    start_clock(&p);
    if (neardag_begin(rt, &s)) stop(neardag_message());

    // Each array is a ghost, its strips, and a ghost.
    neardag_data *u[2];
    for (int k = 0; k < 2; k++) {
        neardag_data inner;
        u[k] = calloc(strips + 2, sizeof(neardag_data));
        neardag_lend(s, column(&p, k, 0), column_bytes, &u[k][0]);
        neardag_lend(s, column(&p, k, 1), p.cols * column_bytes, &inner);
        neardag_split(s, inner, WIDTH * column_bytes, &u[k][1], strips);
        neardag_lend(s, column(&p, k, p.cols + 1), column_bytes, &u[k][strips + 1]);
    }
    for (long t = 0; t < p.steps; t++) {
        const neardag_data *old = u[t % 2], *next = u[(t + 1) % 2];
        // The receives of two steps may be posted in either order, so their tags differ.
        exchange(s, old[1], old[0], (struct message){(int)p.rows, p.left, (int)(t % 2), 0});
        exchange(s, old[strips], old[strips + 1], (struct message){(int)p.rows, p.right, (int)(t % 2), WIDTH - 1});
        for (size_t j = 1; j <= strips; j++) {
            neardag_access uses[] = {{old[j - 1], NEARDAG_READ}, {old[j], NEARDAG_READ}, {old[j + 1], NEARDAG_READ}, {next[j], NEARDAG_WRITE}};
            neardag_submit(s, &(neardag_task){.body = relax_strip, .accesses = uses, .count = 4, .argument = &p.rows, .name = "relax"});
        }
    }
    if (neardag_end(s)) stop(neardag_message());
    report(&p);
    free(u[0]);
    free(u[1]);
    neardag_destroy(rt);
    return finish(&p);
}
