// For ThreadSanitizer: tasks that declare all their accesses; or, with an argument, two that do not.
#include <stdatomic.h>
#include <unistd.h>

#include "checks.h"

enum { ROUNDS = 30 };
static neardag_runtime *rt;
static long cells[2], total, amounts[ROUNDS], undeclared;
static atomic_int arrived;

// Adds its argument, and the first values of its other data, to its last.
static int add(const neardag_call *call) {
    long *last = call->views[call->count - 1].data;
    usleep(200);
    for (size_t i = 0; i + 1 < call->count; i++) *last += *(const long *)call->views[i].data;
    *last += call->argument ? *(const long *)call->argument : 0;
    return 0;
}

static void merge(void *into, const void *from, size_t bytes, void *unused) {
    if (bytes && !unused) *(long *)into += *(const long *)from;
}

static int add_one(neardag_scope *s, void *cell) {
    neardag_data own;
    neardag_lend(s, cell, sizeof(long), &own);
    return SUBMIT(s, .body = add, USES({own, NEARDAG_WRITE}), .argument = &(long){1}, .argument_bytes = sizeof(long));
}

static int nest(const neardag_call *call) { return neardag_run(rt, add_one, call->views[0].data); }

static int declared(neardag_scope *s, void *seen) {
    neardag_data whole, parts[2], sum, reduction, scratch;
    neardag_recording step;
    neardag_lend(s, cells, sizeof cells, &whole);
    neardag_split(s, whole, sizeof(long), parts, 2);
    neardag_lend(s, &total, sizeof total, &sum);
    neardag_reduction(s, sum, NULL, merge, NULL, &reduction);
    for (int i = 0; i < ROUNDS; i++) {
        amounts[i] = 1;
        for (int k = 0; k < 2; k++) SUBMIT(s, .body = add, USES({parts[k], i % 3 ? NEARDAG_COMMUTE : NEARDAG_WRITE}), .argument = amounts + i);
        neardag_scratch(s, 1 << 14, &scratch);
        SUBMIT(s, .body = add, USES({whole, NEARDAG_READ}, {scratch, NEARDAG_WRITE}));
        SUBMIT(s, .body = add, USES({scratch, NEARDAG_READ}, {reduction, NEARDAG_REDUCE}));
        neardag_discard(s, scratch);
        SUBMIT(s, .body = nest, USES({parts[1], NEARDAG_WRITE}));
    }
    neardag_copy(s, sum, seen, sizeof total);
    neardag_record_begin(s);
    for (int k = 0; k < 2; k++) SUBMIT(s, .body = add, USES({parts[k], NEARDAG_WRITE}), .argument = amounts);
    neardag_record_end(s, &step);
    return neardag_replay(s, step, ROUNDS);
}

// The wait puts the two on different threads; being relaxed, it orders nothing.
static int race(const neardag_call *call) {
    const int place = atomic_fetch_add_explicit(&arrived, 1, memory_order_relaxed);
    while (atomic_load_explicit(&arrived, memory_order_relaxed) < 3 - (place == 0)) usleep(100);
    undeclared += *(const long *)call->views[0].data;
    atomic_fetch_add_explicit(&arrived, 1, memory_order_relaxed);
    return 0;
}

static int racing(neardag_scope *s, void *cell) {
    neardag_data read;
    neardag_lend(s, cell, sizeof(long), &read);
    SUBMIT(s, .body = race, USES({read, NEARDAG_READ}));
    return SUBMIT(s, .body = race, USES({read, NEARDAG_READ}));
}

int main(int count, char **arguments) {
    long seen = 0;
    const int races = count > 1 && !strcmp(arguments[1], "race");
    if (neardag_create("workers=2; window=16", &rt) || neardag_run(rt, races ? racing : declared, &seen)) return 1;
    printf("%ld %ld %ld %ld\n", cells[0], cells[1], total, seen);
    return neardag_destroy(rt);
}
