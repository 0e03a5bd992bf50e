/* The `step` job of mpi.c through the C interface: neardag-step submitted|replayed STEPS ITERATIONS.
 * Rank 0 prints the seconds per step. */
#include <neardag.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cell.h"

struct job {
    long steps, iterations;
    bool is_replayed;
    int ranks;
};

/* Each rank has two cells, which its steps write in turn. */
static int owner(uint64_t key, void *context) {
    (void)context;
    return (int)(key / 2);
}

static size_t bytes(uint64_t key, void *context) {
    (void)key;
    (void)context;
    return sizeof(struct cell);
}

static int step(const neardag_call *call) {
    const struct job *job = call->argument;
    const struct cell *own = call->views[0].data, *other = call->views[1].data;
    struct cell *next = call->views[2].data;
    if (other->stamp != own->stamp) return neardag_fail("a wrong stamp");
    *next = *own;
    compute(next, job->iterations);
    next->stamp++;
    return 0;
}

static void submit_steps(neardag_scope *s, neardag_collection cells, struct job *job, long steps) {
    neardag_access uses[3] = {{.mode = NEARDAG_READ}, {.mode = NEARDAG_READ}, {.mode = NEARDAG_WRITE}};
    neardag_task task = {.body = step, .accesses = uses, .count = 3, .argument = job};
    for (long number = 0; number < steps; number++)
        for (int rank = 0; rank < job->ranks; rank++) {
            neardag_get(s, cells, 2 * rank + number % 2, &uses[0].data);
            neardag_get(s, cells, 2 * (rank ^ 1) + number % 2, &uses[1].data);
            neardag_get(s, cells, 2 * rank + 1 - number % 2, &uses[2].data);
            neardag_submit(s, &task);
        }
}

static int submit(neardag_scope *s, void *context) {
    struct job *job = context;
    neardag_collection cells;
    neardag_collect(s, "cell", owner, bytes, NULL, &cells);
    if (job->is_replayed) {
        neardag_recording recording;
        neardag_record_begin(s);
        submit_steps(s, cells, job, 2);
        neardag_record_end(s, &recording);
        neardag_replay(s, recording, job->steps / 2);
    } else {
        submit_steps(s, cells, job, job->steps);
    }
    neardag_data first;
    struct cell last;
    if (neardag_get(s, cells, 0, &first) || neardag_copy(s, first, &last, sizeof last)) return 1;
    return last.stamp == (uint64_t)job->steps ? 0 : neardag_fail("a step was lost");
}

int main(int count, char **words) {
    if (count != 4) return 2;
    struct job job = {atol(words[2]) / 2 * 2, atol(words[3]), !strcmp(words[1], "replayed"), 0};
    neardag_runtime *rt;
    int rank = 0;
    int status = neardag_create(NULL, &rt) || neardag_world(rt, &rank, &job.ranks);
    struct job warm_up = {100, 0, job.is_replayed, job.ranks};
    status = status || neardag_run_shared(rt, submit, &warm_up);
    double start = monotonic_seconds();
    if (status || neardag_run_shared(rt, submit, &job)) {
        fprintf(stderr, "%s\n", neardag_message());
        return 1;
    }
    if (rank == 0) printf("%.9g\n", (monotonic_seconds() - start) / (double)job.steps);
    return neardag_destroy(rt);
}
