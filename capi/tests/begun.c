// Scopes that are begun and ended, use in place, and loans that end. Its argument is the file for a trace.
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "checks.h"

static neardag_runtime *rt;
static long cells[4];
static atomic_int gate, started_workers, stall_reports;

static int add(const neardag_call *call) {
    usleep(100);
    *(long *)call->views[0].data += *(const long *)call->argument;
    return 0;
}

static int wait_for_gate(const neardag_call *call) {
    while (!atomic_load(&gate)) usleep(100);
    return call == NULL;
}

static int give_up(const neardag_call *call) { return neardag_fail(call->argument); }
static void sum(void *into, const void *from, size_t bytes, void *unused) { *(long *)into += bytes && !unused ? *(const long *)from : 0; }
static const long one = 1;
static neardag_data moved;

static void *add_one(void *s) { return SUBMIT(s, add, USES({moved, NEARDAG_WRITE}), WITH(one)) ? NULL : s; }

static void a_scope_lasts_across_calls_and_threads(void) {
    neardag_scope *s, *other;
    neardag_data y, z, total;
    neardag_array x_here, y_here;
    pthread_t thread;
    void *result;
    OK(neardag_begin(rt, &s) || neardag_begin(rt, &other));
    OK(neardag_lend(s, &cells[0], 8, &moved) || neardag_lend(s, &cells[1], 8, &y) || neardag_lend(other, &cells[2], 8, &z));
    for (int i = 0; i < 10; i++) HOLDS(add_one(s)), OK(SUBMIT(other, add, USES({z, NEARDAG_WRITE}), WITH(one)));
    HOLDS(!pthread_create(&thread, NULL, add_one, s) && !pthread_join(thread, &result) && result);
    OK(neardag_reduction(s, y, NULL, sum, NULL, &total) || SUBMIT(s, add, USES({total, NEARDAG_REDUCE}), WITH(one)));
    OK(neardag_wait_all(s));
    HOLDS(cells[0] == 11 && cells[1] == 1);
    cells[0] = 100;
    HOLDS(add_one(s));

    // Data are given back in any order, and neither waits for a task on other data.
    atomic_store(&gate, 0);
    OK(neardag_submit_deferred(s, TASK(wait_for_gate), NEARDAG_BY_BLOCKING_THREAD, NULL));
    OK(neardag_acquire(s, moved, NEARDAG_WRITE, &x_here) || neardag_acquire(s, y, NEARDAG_READ, &y_here));
    HOLDS(x_here.data == cells && cells[0] == 101 && y_here.extents[0] == 8);
    cells[0] = 200;
    OK(neardag_end_acquire(s, moved));
    HOLDS(add_one(s));
    atomic_store(&gate, 1);
    GIVES(neardag_destroy(rt), NEARDAG_MISUSE, "while a scope");
    OK(neardag_end(s) || neardag_end(other));
    HOLDS(cells[0] == 201 && cells[2] == 10);
    GIVES(neardag_end(s), NEARDAG_MISUSE, "has ended");
    GIVES(neardag_scratch(s, 8, &y), NEARDAG_MISUSE, "has ended");
}

static int use_own_scope(const neardag_call *call) { return neardag_check(call->argument), 0; }
static int end_own_scope(neardag_scope *s, void *unused) { return unused ? 0 : (neardag_end(s), 0); }
static int begin_inside(const neardag_call *call) { return neardag_begin(rt, call->argument); }

static void misuse_is_named(void) {
    neardag_scope *outer, *unused;
    neardag_data x, y;
    neardag_array here;
    REFUSES("task", SUBMIT(s, use_own_scope, .argument = s), neardag_wait_all(s));
    REFUSES("neardag_section_begin was not followed", neardag_section_begin(s, 0));
    REFUSES("has not been acquired", neardag_scratch(s, 8, &x), neardag_end_acquire(s, x));
    REFUSES("modify", neardag_scratch(s, 8, &x), neardag_acquire(s, x, NEARDAG_WRITE, &here), SUBMIT(s, add, USES({x, NEARDAG_READ})));
    REFUSES("power of two", neardag_scratch_aligned(s, 8, 24, &x));
    GIVES(neardag_run(rt, end_own_scope, NULL), NEARDAG_MISUSE, "ends by itself");
    OK(neardag_begin(rt, &outer) || neardag_lend(outer, cells, sizeof cells, &x));
    REFUSES("overlaps", neardag_lend(s, &cells[3], 8, &y));
    SUBMIT(outer, begin_inside, .argument = &unused);
    GIVES(neardag_end(outer), NEARDAG_FAILED, "cannot be begun inside a task");
}

static void b8_discarded_memory_can_be_lent_again(void) {
    neardag_scope *s;
    neardag_data x;
    neardag_memory_use use;
    long seen;
    cells[0] = 0;
    OK(neardag_begin(rt, &s));
    for (long i = 0; i < 100; i++) {
        long *own = calloc(1, sizeof *own);
        void *placed;
        OK(neardag_lend(s, own, 8, &x) || SUBMIT(s, add, USES({x, NEARDAG_WRITE}), WITH(i)));
        OK(i % 2 ? neardag_take_back(s, x) : neardag_copy(s, x, &seen, 8) || neardag_discard(s, x));
        HOLDS(*own == i);
        free(own);

        // Neither of these waits before the memory is used again.
        OK(neardag_allocate(rt, 8, NULL, &placed) || neardag_lend(s, placed, 8, &x) || SUBMIT(s, add, USES({x, NEARDAG_WRITE}), WITH(i)));
        OK(neardag_discard(s, x) || neardag_free(placed));
        OK(neardag_lend(s, cells, 8 + i % 3 * 8, &x) || SUBMIT(s, add, USES({x, NEARDAG_WRITE}), WITH(one)) || neardag_discard(s, x));
    }
    OK(neardag_scratch_aligned(s, 5000, 4096, &x));
    neardag_array here;
    OK(neardag_acquire(s, x, NEARDAG_WRITE, &here) || neardag_memory(s, &use));
    HOLDS((uintptr_t)here.data % 4096 == 0 && ((char *)here.data)[4999] == 0 && use.reserved_bytes == 5000);
    OK(neardag_end(s));
    HOLDS(cells[0] == 100);
}

static void errors_name_their_lines(void) {
    char line[200];
    neardag_scope *s;
    neardag_data x;
    OK(neardag_begin(rt, &s));
    SUBMIT(s, give_up, .argument = "no pivot"), snprintf(line, sizeof line, "%s:%d", __FILE__, __LINE__);
    GIVES(neardag_end(s), NEARDAG_FAILED, line);
    HOLDS(!strcmp(neardag_error_line(), line));
    OK(neardag_begin(rt, &s));
    neardag_lend(s, NULL, 8, &x), snprintf(line, sizeof line, "neardag_lend: the memory is NULL (at %s:%d)", __FILE__, __LINE__);
    GIVES(neardag_wait_all(s), NEARDAG_MISUSE, line);
    GIVES(neardag_end(s), NEARDAG_MISUSE, line);
}

static void a_ticket_and_a_section_say_whether_they_have_ended(void) {
    neardag_scope *s;
    neardag_data x;
    neardag_section section;
    neardag_ticket ticket;
    int is_finished = 1, is_ready = 1;
    atomic_store(&gate, 0);
    OK(neardag_begin(rt, &s) || neardag_lend(s, cells, 8, &x) || neardag_section_begin(s, 0));
    OK(SUBMIT(s, wait_for_gate, USES({x, NEARDAG_WRITE})) || neardag_section_end(s, &section) || neardag_fetch(s, x, &ticket));
    OK(neardag_section_is_finished(s, section, &is_finished) || neardag_is_ready(s, ticket, &is_ready));
    HOLDS(!is_finished && !is_ready);
    atomic_store(&gate, 1);
    OK(neardag_wait_all(s) || neardag_section_is_finished(s, section, &is_finished) || neardag_is_ready(s, ticket, &is_ready));
    HOLDS(is_finished && is_ready);
    OK(neardag_end(s));
}

static void on_worker_start(int worker, void *context) { atomic_fetch_add((atomic_int *)context, 1 << worker); }
static void on_stall(const char *report, void *unused) { atomic_fetch_add(&stall_reports, unused && strstr(report, "\"stuck\"")), atomic_store(&gate, 1); }
static int note_worker(const neardag_call *call) { return *(long *)call->views[0].data = neardag_worker() + 10 * neardag_worker_zone(), 0; }
static int fill(void *memory, void *byte) { return memset(memory, *(char *)byte, 1000), (uintptr_t)memory % 128 != 0; }

static int number(size_t first, size_t end, void *values) {
    for (size_t i = first; i < end; i++) ((size_t *)values)[i] = i;
    return end > 100 ? neardag_fail("too far") : neardag_with_worker_scratch(1000, fill, "x");
}

static void hooks_are_called_and_a_body_knows_its_worker(void) {
    neardag_scope *s;
    neardag_data x;
    size_t values[101] = {0};
    int count = 0;
    HOLDS(atomic_load(&started_workers) == 3 && neardag_worker() == -1 && !neardag_max_workers(rt, &count) && count == 2);
    atomic_store(&gate, 0);
    OK(neardag_begin(rt, &s) || neardag_lend(s, cells, 8, &x) || SUBMIT(s, wait_for_gate, .name = "stuck"));
    OK(SUBMIT(s, note_worker, USES({x, NEARDAG_WRITE}), .steering = NEARDAG_ON_WORKER, .place = 1) || neardag_end(s));
    HOLDS(cells[0] == 1 && atomic_load(&stall_reports) > 0);
    OK(neardag_for_each(rt, 100, 7, number, values));
    HOLDS(values[99] == 99 && values[100] == 0);
    GIVES(neardag_for_each(rt, 101, 7, number, values), NEARDAG_FAILED, "too far");
}

int main(int count, char **arguments) {
    char options[1000];
    HOLDS(count == 2);
    OK(neardag_create("workers=2", &rt));
    a_scope_lasts_across_calls_and_threads();
    a_ticket_and_a_section_say_whether_they_have_ended();
    misuse_is_named();
    b8_discarded_memory_can_be_lent_again();
    errors_name_their_lines();
    OK(neardag_destroy(rt));
    snprintf(options, sizeof options, "workers=2; stall_after=0.2; topology=pack:1 [numa] core:2 pu:1; trace=%s", arguments[1]);
    OK(neardag_create_with(&(neardag_setup){options, on_worker_start, on_stall, &started_workers}, &rt) || neardag_restart_trace(rt));
    hooks_are_called_and_a_body_knows_its_worker();
    OK(neardag_finish_trace(rt) || neardag_destroy(rt));
    printf("passed\n");
}
