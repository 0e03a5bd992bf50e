// The first step: the OpenMP loop becomes tasks, and nothing else changes.
#include <neardag.h>

#include "heat.h"

// Reads a strip with a column on either side, and writes that strip of the next step.
static int relax_strip(const neardag_call *call) {
    const neardag_matrix next = neardag_matrix_of(call, 1);
    const double *old = call->views[0].data;
    relax(next.rows, WIDTH, old, old + next.rows, old + (WIDTH + 1) * next.rows, next.data);
    return 0;
}

static void relax_all(neardag_runtime *rt, const struct plate *p, long t) {
    neardag_scope *s;
    if (neardag_begin(rt, &s)) stop(neardag_message());
    for (size_t j = 1; j <= p->cols; j += WIDTH) {
        neardag_access uses[] = {{.mode = NEARDAG_READ}, {.mode = NEARDAG_WRITE}};
        neardag_lend_const(s, column(p, t, j - 1), (WIDTH + 2) * p->rows * sizeof(double), &uses[0].data);
        neardag_lend_matrix(s, column(p, t + 1, j), p->rows, WIDTH, p->rows, sizeof(double), &uses[1].data);
        neardag_submit(s, &(neardag_task){.body = relax_strip, .accesses = uses, .count = 2, .name = "relax"});
    }
    // This gives the first failure of any call above, or of any task.
    if (neardag_end(s)) stop(neardag_message());
}

int main(int argc, char **argv) {
    struct plate p = set_up(argc, argv);
    neardag_runtime *rt;
    if (neardag_create(NULL, &rt)) stop(neardag_message());
    start_clock(&p);
    for (long t = 0; t < p.steps; t++) {
        exchange_halos(&p, t);
        relax_all(rt, &p, t);
    }
    report(&p);
    neardag_destroy(rt);
    return finish(&p);
}
