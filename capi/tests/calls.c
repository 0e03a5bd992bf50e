// The calls of a scope that has a callback, and the solvers, used well and badly, on any number of ranks.
#include <complex.h>
#include <math.h>
#include <pthread.h>

#include "checks.h"

static neardag_runtime *rt;
static long cells[8];
static _Atomic int cleaned;

// Adds its argument, its iteration and the first values of its other data to its last.
static int add(const neardag_call *call) {
    long *last = call->views[call->count - 1].data;
    for (size_t i = 0; i + 1 < call->count; i++) *last += *(const long *)call->views[i].data;
    *last += (call->argument ? *(const long *)call->argument : 0) + (long)call->iteration;
    return 0;
}

static int give_up(const neardag_call *call) { return call->argument ? neardag_fail(call->argument) : 42; }
static void clean(void *argument) { cleaned += (int)*(long *)argument; }

static void larger(void *into, const void *from, size_t bytes, void *context) {
    HOLDS(bytes == sizeof(long) && context == cells);
    if (*(const long *)from > *(long *)into) *(long *)into = *(const long *)from;
}

static int inner(neardag_scope *s, void *memory) {
    neardag_data x;
    if (neardag_lend(s, memory, sizeof(long), &x)) return 1;
    return SUBMIT(s, add, USES({x, NEARDAG_WRITE}), .argument = &(long){1000}, .argument_bytes = sizeof(long));
}

static int nest(const neardag_call *call) { return neardag_run(rt, inner, call->views[0].data); }

static int local_tasks(neardag_scope *s, void *context) {
    static const long seven = 7;
    long large[20] = {3}, seen = 0, lowest = -100;
    neardag_data all, c[8], constant, again, scratch, most;
    neardag_recording twice;
    neardag_ticket ticket;
    OK(neardag_lend(s, context, sizeof cells, &all));
    OK(neardag_split(s, all, sizeof(long), c, 8));
    OK(neardag_lend_const(s, &seven, sizeof seven, &constant));
    OK(neardag_lend_const(s, &seven, sizeof seven, &again));
    OK(neardag_scratch(s, sizeof(long), &scratch));
    OK(SUBMIT(s, add, USES({constant, NEARDAG_READ}, {scratch, NEARDAG_WRITE}), .argument = &seven, .name = "pointer", .priority = 5));
    OK(SUBMIT(s, add, USES({scratch, NEARDAG_READ}, {c[0], NEARDAG_WRITE}), .argument = large, .argument_bytes = sizeof large, .cleanup = clean));
    large[0] = 0;
    OK(neardag_discard(s, scratch));
    OK(neardag_fetch(s, c[0], &ticket));
    for (int i = 0; i < 10; i++) OK(SUBMIT(s, add, USES({again, NEARDAG_READ}, {c[0], NEARDAG_COMMUTE}), .steering = i % 3));
    OK(neardag_wait(s, ticket, &seen, sizeof seen));
    HOLDS(seen == 17);
    OK(neardag_reduction(s, c[1], &lowest, larger, cells, &most));
    OK(SUBMIT(s, add, USES({c[0], NEARDAG_READ}, {c[0], NEARDAG_READ}, {most, NEARDAG_REDUCE})));
    OK(neardag_record_begin(s));
    OK(SUBMIT(s, add, USES({constant, NEARDAG_READ}, {c[2], NEARDAG_WRITE})));
    OK(neardag_record_end(s, &twice));
    OK(neardag_replay(s, twice, 4));
    OK(SUBMIT(s, nest, USES({c[3], NEARDAG_WRITE})));
    OK(SUBMIT(s, add, USES({c[0], 1}, {c[1], 1}, {c[2], 1}, {c[3], 1}, {c[4], 1}, {c[5], 1}, {c[6], 1}, {c[7], 2})));
    OK(neardag_copy(s, c[7], &seen, sizeof seen));
    HOLDS(seen == 87 + 74 + 34 + 1000);
    return neardag_unsplit(s, all);
}

static neardag_scope *ended;
static neardag_data foreign;

static void *from_elsewhere(void *s) { return neardag_scratch(s, 1, &foreign) == NEARDAG_MISUSE ? s : NULL; }
static int reenter(const neardag_call *call) { return SUBMIT(call->argument, .body = give_up), 0; }
static int cancel(const neardag_call *call) { return neardag_cancel(call->argument); }

// Each case ignores every status, so its scope must give the first.
static int mistake(neardag_scope *s, void *context) {
    neardag_data x, y, parts[2];
    neardag_ticket ticket;
    pthread_t thread;
    void *memory, *refused;
    long seen;
    neardag_lend(s, cells, 16, &x);
    switch (*(int *)context) {
    case 0: ended = s, foreign = x, neardag_lend_const(s, &cells[1], 16, &y); break;
    case 1: SUBMIT(s, add, USES({foreign, NEARDAG_READ})); break;
    case 2: neardag_discard(s, x), SUBMIT(s, add, USES({x, NEARDAG_READ}), .argument = &(long){10}, .cleanup = clean); break;
    case 3: neardag_lend_const(s, &cells[2], 8, &y), SUBMIT(s, add, USES({y, NEARDAG_WRITE})); break;
    case 4: SUBMIT(s, add, USES({x, NEARDAG_READ}, {x, NEARDAG_WRITE}), .name = "twice"); break;
    case 5: neardag_split(s, x, 3, parts, 2); break;
    case 6: neardag_split(s, x, 8, parts, 2), neardag_unsplit(s, x), SUBMIT(s, add, USES({parts[0], NEARDAG_WRITE})); break;
    case 7: SUBMIT(s, add, USES({x, 0})); break;
    case 8: SUBMIT(s, add, USES({x, NEARDAG_REDUCE})); break;
    case 9: SUBMIT(s, .name = "empty"); break;
    case 10: neardag_copy(s, x, &seen, sizeof seen); break;
    case 11: neardag_fetch(s, x, &ticket), neardag_wait(s, ticket, parts, 16), neardag_wait(s, ticket, parts, 16); break;
    case 12: pthread_create(&thread, NULL, from_elsewhere, s), pthread_join(thread, &refused), HOLDS(refused); break;
    case 13: SUBMIT(s, reenter, .argument = s); break;
    case 14: neardag_record_begin(s); break;
    case 15: neardag_release(s, x); break;
    case 16: neardag_lend(s, NULL, 8, &y); break;
    case 17: SUBMIT(s, add, USES({x, NEARDAG_WRITE}), .steering = NEARDAG_ON_ZONE, .place = 9999); break;
    case 18: SUBMIT(s, give_up, .name = "pivot", .argument = "it is zero"); break;
    case 19: SUBMIT(s, .body = give_up); break;
    case 20: return neardag_fail("no input");
    case 21: SUBMIT(s, cancel, .argument = s); break;
    case 23: return neardag_run(rt, inner, cells);
    case 24: neardag_copy(s, x, cells, 16); break;
    case 25: return neardag_statistic(rt, "speed", 0, NULL);
    case 26: SUBMIT(s, add, USES({x, NEARDAG_WRITE}), .reserved = &x); break;
    case 22: neardag_scratch(s, (size_t)1 << 50, &y), SUBMIT(s, add, USES({y, NEARDAG_WRITE})); break;
    default:
        OK(neardag_allocate(rt, 64, "zone:0", &memory));
        OK(neardag_lend(s, (char *)memory + 8, 8, &y));
        GIVES(neardag_free(memory), NEARDAG_MISUSE, "while it is lent");
        GIVES(neardag_destroy(rt), NEARDAG_MISUSE, "while a scope");
        memcpy(&cells[7], &memory, sizeof memory);
        neardag_lend(s, (char *)memory + 32, 33, &y);
    }
    return 0;
}

static void mistakes(void) {
    static const char *causes[] = {
        "overlaps", "another scope", "access 0: the handle has ended", "can only be read", "task \"twice\" names one datum twice",
        "16 bytes do not make 2 parts of 3", "has ended", "0 is no mode", "reduction's handle", "body is NULL", "has 16 bytes, not 8",
        "neardag_wait: the handle has ended", "another thread", "task", "not followed", "whole shared datum", "memory is NULL",
        "a task asks for zone 9999", "task \"pivot\" failed: it is zero", "a task failed: it returned 42", "no input", "cancelled",
        "budget", "overlaps", "overlaps", "result is NULL", "`reserved` is not NULL", "their buffer has 32"};
    for (int which = 0; which < 28; which++) {
        int status = which < 18 || which == 24 || which >= 26 ? NEARDAG_MISUSE : which < 21 || which > 22 ? NEARDAG_FAILED : which == 21 ? NEARDAG_CANCELLED : NEARDAG_NO_MEMORY;
        GIVES(neardag_run(rt, mistake, &which), status, causes[which]);
    }
    void *memory;
    memcpy(&memory, &cells[7], sizeof memory);
    OK(neardag_free(memory));
    GIVES(neardag_free(memory), NEARDAG_MISUSE, "has been freed");
    GIVES(SUBMIT(ended, add, .argument = &(long){100}, .cleanup = clean), NEARDAG_MISUSE, "the scope has ended");
    HOLDS(cleaned == 3 + 10 + 100);
}

static int rank, ranks;
static int dealt(uint64_t key, void *context) { return key > 99 ? ranks : (int)key % *(int *)context; }
static size_t words(uint64_t key, void *context) { return (void)context, (key ? 4 : 1) * sizeof(long); }

static int shared_tasks(neardag_scope *s, void *strays) {
    static long own[4] = {1, 2, 3, 4};
    neardag_collection all;
    neardag_data total, x, y, third, most, scratch;
    long seen[4];
    OK(neardag_collect(s, "x", dealt, words, &ranks, &all));
    if (strays) {
        HOLDS(neardag_get(s, all, 100, &x) != NEARDAG_OK);
        // Another rank's failure can arrive at any time, so a declaration succeeds after one.
        OK(neardag_collect(s, "y", dealt, words, &ranks, &all));
        return 0;
    }
    OK(neardag_get(s, all, 0, &total) || neardag_get(s, all, 1, &x) || neardag_get(s, all, 2, &y));
    if (dealt(1, &ranks) == rank) OK(neardag_lend_shared(s, x, own, sizeof own));
    OK(neardag_region(s, x, 2 * sizeof(long), sizeof(long), 1, 0, &third));
    OK(neardag_reduction(s, total, NULL, larger, cells, &most));
    OK(SUBMIT(s, add, USES({third, NEARDAG_READ}, {x, NEARDAG_READ}, {y, NEARDAG_WRITE}), .steering = NEARDAG_ON_RANK, .place = ranks - 1));
    OK(SUBMIT(s, add, USES({y, NEARDAG_READ}, {most, NEARDAG_REDUCE})));
    neardag_recording spread;
    OK(neardag_broadcast(s, y) || neardag_record_begin(s) || neardag_broadcast(s, total));
    OK(neardag_record_end(s, &spread) || neardag_replay(s, spread, 5));
    OK(neardag_release(s, x) || neardag_discard(s, third) || neardag_scratch(s, sizeof(long), &scratch));
    OK(SUBMIT(s, add, USES({scratch, NEARDAG_WRITE}), .argument = &own[3]));
    OK(neardag_copy(s, total, seen, sizeof(long)) || neardag_copy(s, scratch, &seen[1], sizeof(long)));
    HOLDS(seen[0] == 4 && seen[1] == 4);
    return 0;
}

static void solvers(void) {
    neardag_solution how;
    double a[] = {4, 2, NAN, 2, 10, NAN}, b[] = {8, 22, 7};
    OK(neardag_solve(rt, NEARDAG_DOUBLE, NEARDAG_ANY_METHOD, 2, 2, 1, a, 3, b, 2, &how));
    HOLDS(how.method == NEARDAG_CHOLESKY && fabs(b[0] - 1) + fabs(b[1] - 2) + fabs(how.log_abs_det - log(36)) < 1e-12 && b[2] == 7);
    GIVES(neardag_solve(rt, NEARDAG_DOUBLE, NEARDAG_QR, 3, 2, 1, a, 3, b, 3, NULL), NEARDAG_MATRIX, "a: row 3, column 1 is not finite");
    GIVES(neardag_solve(rt, NEARDAG_DOUBLE, NEARDAG_LU, 2, 2, 1, a, 1, b, 2, NULL), NEARDAG_MISUSE, "leading dimension is 1");
    float wide[] = {1, 1}, least[] = {2, 0}, ones[] = {1, 1, 1, 1};
    OK(neardag_solve(rt, NEARDAG_FLOAT, NEARDAG_ANY_METHOD, 1, 2, 1, wide, 1, least, 2, &how));
    HOLDS(how.method == NEARDAG_QR && fabs(least[0] - 1) + fabs(least[1] - 1) < 1e-5);
    GIVES(neardag_solve(rt, NEARDAG_FLOAT, NEARDAG_LU, 2, 2, 1, ones, 2, wide, 2, NULL), NEARDAG_MATRIX, "singular");
    double complex z[] = {0, I, 2, 0}, y[] = {2, 1};
    OK(neardag_solve(rt, NEARDAG_COMPLEX_DOUBLE, NEARDAG_ANY_METHOD, 2, 2, 1, z, 2, y, 2, &how));
    HOLDS(how.method == NEARDAG_LU && cabs(y[0] + I) + cabs(y[1] - 1) < 1e-12);
}

static void e1_scaled_and_subnormal_systems_are_solved(void) {
    neardag_solution how;
    double a[] = {3, -1, 0, -1e18, 3e18, -1e18, 0, -1, 3}, b[] = {2, 1, 2};
    OK(neardag_solve(rt, NEARDAG_DOUBLE, NEARDAG_ANY_METHOD, 3, 3, 1, a, 3, b, 3, &how));
    HOLDS(fabs(b[0] - 1) + fabs(b[1] * 1e18 - 1) + fabs(b[2] - 1) < 1e-14);
    double condition = 0, digits = 0;
    OK(neardag_accuracy(&how, &condition, NULL));
    OK(neardag_accuracy(&how, NULL, &digits));
    HOLDS(condition > 1 && condition < 50 && digits > 13 && digits < 17);
    GIVES(neardag_accuracy(NULL, &condition, &digits), NEARDAG_MISUSE, "the solution is NULL");
    GIVES(neardag_accuracy(&(neardag_solution){0}, &condition, &digits), NEARDAG_MISUSE, "has filled this solution");
    float tiny[] = {0x1p-140f, 0, 0, -0x1p-140f}, y[] = {0x3p-140f, 0x5p-140f};
    OK(neardag_solve(rt, NEARDAG_FLOAT, NEARDAG_ANY_METHOD, 2, 2, 1, tiny, 2, y, 2, NULL));
    HOLDS(y[0] == 3 && y[1] == -5);
}

static void e2_pivot_growth_leads_to_qr(void) {
    enum { ORDER = 80 };
    static double a[ORDER * ORDER], b[ORDER];
    neardag_solution how;
    for (int col = 0; col < ORDER; col++)
        for (int row = 0; row < ORDER; row++) {
            a[col * ORDER + row] = row == col || col == ORDER - 1 ? 1 : -(row > col);
            b[row] += a[col * ORDER + row] * sin(col);
        }
    GIVES(neardag_solve(rt, NEARDAG_DOUBLE, NEARDAG_LU, ORDER, ORDER, 1, a, ORDER, b, ORDER, NULL), NEARDAG_MATRIX, "pivot growth");
    OK(neardag_solve(rt, NEARDAG_DOUBLE, NEARDAG_ANY_METHOD, ORDER, ORDER, 1, a, ORDER, b, ORDER, &how));
    HOLDS(how.method == NEARDAG_QR);
    for (int row = 0; row < ORDER; row++) HOLDS(fabs(b[row] - sin(row)) < 1e-12);
}

int main(void) {
    uint64_t tasks, sent;
    const char *warnings;
    GIVES(neardag_create("worker=2", &rt), NEARDAG_CONFIG, "choose from: workers");
    GIVES(neardag_create("workers=0", &rt), NEARDAG_CONFIG, "from 1 to");
    GIVES(neardag_create(NULL, NULL), NEARDAG_MISUSE, "NULL");
    OK(neardag_create(" workers = 2; memory_budget=1GiB;", &rt));
    OK(neardag_run(rt, local_tasks, cells));
    OK(neardag_statistic(rt, "tasks", 0, &tasks) || neardag_warnings(rt, &warnings));
    HOLDS(tasks == 20 && cells[1] == 74 && warnings);
    GIVES(neardag_statistic(rt, "tasks_per_worker", 2, &tasks), NEARDAG_MISUSE, "no index 2");
    mistakes();
    solvers();
    e1_scaled_and_subnormal_systems_are_solved();
    e2_pivot_growth_leads_to_qr();
    OK(neardag_world(rt, &rank, &ranks));
    OK(neardag_run_shared(rt, shared_tasks, NULL) || neardag_statistic(rt, "sent_bytes", 0, &sent));
    HOLDS((sent > 0) == (ranks > 1));
    HOLDS(neardag_run_shared(rt, shared_tasks, cells) != NEARDAG_OK && strstr(neardag_message(), "key 100 is given to rank"));
    OK(neardag_destroy(rt));
    GIVES(neardag_run(rt, local_tasks, cells), NEARDAG_MISUSE, "has been destroyed");
    printf("passed on %d\n", ranks);
    return 0;
}
