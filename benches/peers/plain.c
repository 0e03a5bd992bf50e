/* No runtime: each task runs as it is submitted. */
#include "peer.h"

void peer_start(int workers) { (void)workers; }
void peer_stop(void) {}
int peer_worker(void) { return 0; }
void peer_submit(const struct task *task) { task->body(task); }

double peer_run(const struct workload *workload) {
    double start = seconds_now();
    workload->generate();
    return seconds_now() - start;
}
