/* OpenMP tasks with depend clauses. */
#include <omp.h>

#include "peer.h"

static char **data;

void peer_start(int workers) { omp_set_num_threads(workers); }
void peer_stop(void) {}
int peer_worker(void) { return omp_get_thread_num(); }

#define PRAGMA(text) _Pragma(#text)
#define TASK(...) \
    PRAGMA(omp task firstprivate(t) priority(t.priority) depend(inout : *data[t.output]) __VA_ARGS__) \
    t.body(&t)

void peer_submit(const struct task *task) {
    struct task t = *task;
    if (t.inputs == 0) {
        TASK();
    } else if (t.inputs == 1) {
        TASK(depend(in : *data[t.input[0]]));
    } else if (t.inputs == 2) {
        TASK(depend(in : *data[t.input[0]], *data[t.input[1]]));
    } else {
        TASK(depend(in : *data[t.input[0]], *data[t.input[1]], *data[t.input[2]]));
    }
}

double peer_run(const struct workload *workload) {
    double seconds = 0;
    data = (char **)workload->data;
#pragma omp parallel
#pragma omp single
    {
        double start = seconds_now();
        workload->generate();
#pragma omp taskwait
        seconds = seconds_now() - start;
    }
    return seconds;
}
