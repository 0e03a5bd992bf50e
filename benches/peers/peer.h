/* What a peer's driver provides, and the task bodies that all drivers share.
 *
 * main.c parses the arguments, times the runs and checks their results. Both workloads are given
 * to a driver as one stream of tasks, each with up to three inputs and one output. */
#ifndef PEER_H
#define PEER_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MOST_INPUTS = 3 };

/* One task. Data are named by their index in the workload's array. */
struct task {
    void (*body)(const struct task *);
    int inputs, input[MOST_INPUTS], output;
    int priority; /* from 0 to HIGHEST_PRIORITY */
    long step;
};

enum { HIGHEST_PRIORITY = 256 };

struct workload {
    int count;    /* of data */
    size_t bytes; /* of each */
    void **data;
    /* Calls peer_submit for each task, in sequential order. */
    void (*generate)(void);
};

void peer_start(int workers);
/* Returns the seconds from the first submission to the end of the last task. */
double peer_run(const struct workload *workload);
void peer_submit(const struct task *task);
/* The calling worker, from 0. */
int peer_worker(void);
void peer_stop(void);

double seconds_now(void);

#ifdef __cplusplus
}
#endif

#endif
