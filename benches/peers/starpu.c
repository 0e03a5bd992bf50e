/* StarPU, through its leanest interface: tasks made directly, with registered variables. */
#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>

#include "peer.h"

static starpu_data_handle_t *handles;

static void run_body(void *buffers[], void *argument) {
    const struct task *task = argument;
    (void)buffers;
    task->body(task);
}

static struct starpu_codelet codelets[MOST_INPUTS + 1];

void peer_start(int workers) {
    struct starpu_conf conf;
    starpu_conf_init(&conf);
    conf.ncpus = workers;
    conf.ncuda = conf.nopencl = 0;
    conf.global_sched_ctx_min_priority = 0;
    conf.global_sched_ctx_max_priority = HIGHEST_PRIORITY;
    if (starpu_init(&conf)) exit(1);
    if (starpu_cpu_worker_get_count() != (unsigned)workers) {
        fprintf(stderr, "StarPU has started %u workers; this build allows %d\n", starpu_cpu_worker_get_count(), STARPU_MAXCPUS);
        exit(1);
    }
    for (int inputs = 0; inputs <= MOST_INPUTS; inputs++) {
        struct starpu_codelet *codelet = &codelets[inputs];
        starpu_codelet_init(codelet);
        codelet->cpu_funcs[0] = run_body;
        codelet->nbuffers = inputs + 1;
        for (int i = 0; i <= inputs; i++) codelet->modes[i] = i < inputs ? STARPU_R : STARPU_RW;
    }
}

void peer_stop(void) { starpu_shutdown(); }
int peer_worker(void) { return starpu_worker_get_id(); }

void peer_submit(const struct task *task) {
    struct starpu_task *submitted = starpu_task_create();
    struct task *copy = malloc(sizeof *copy);
    *copy = *task;
    submitted->cl = &codelets[task->inputs];
    submitted->cl_arg = copy;
    submitted->cl_arg_free = 1;
    submitted->priority = task->priority;
    for (int i = 0; i < task->inputs; i++) submitted->handles[i] = handles[task->input[i]];
    submitted->handles[task->inputs] = handles[task->output];
    if (starpu_task_submit(submitted)) exit(1);
}

double peer_run(const struct workload *workload) {
    handles = calloc(workload->count, sizeof *handles);
    for (int i = 0; i < workload->count; i++)
        starpu_variable_data_register(&handles[i], STARPU_MAIN_RAM, (uintptr_t)workload->data[i],
                                      workload->bytes);
    double start = seconds_now();
    workload->generate();
    starpu_task_wait_for_all();
    double seconds = seconds_now() - start;
    for (int i = 0; i < workload->count; i++) starpu_data_unregister(handles[i]);
    free(handles);
    return seconds;
}
