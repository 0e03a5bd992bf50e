// Launches, expanding and deferred tasks, sections, objects and checkpoints, on any number of ranks. Its argument is a new folder.
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "checks.h"

static neardag_runtime *rt;
static int rank, ranks;
static atomic_int cleaned, abandoned, objects_alive, polls;

static long first_of(const neardag_call *call, size_t index) { return call->views[index].data ? *(const long *)call->views[index].data : -1; }
static int add(const neardag_call *call) { return *(long *)call->views[0].data += *(const long *)call->argument, 0; }
static int give_up(const neardag_call *call) { return neardag_fail(call->argument); }
static void clean(void *argument) { atomic_fetch_add(&cleaned, argument != NULL); }
static void abandon(void *argument) { atomic_fetch_add(&abandoned, argument != NULL); }
static void sum(void *into, const void *from, size_t bytes, void *unused) { *(long *)into += bytes && !unused ? *(const long *)from : 0; }
static int dealt(uint64_t key, void *unused) { return unused ? 0 : (int)(key % (uint64_t)ranks); }
static size_t three_longs(uint64_t key, void *unused) { return key < 1000 && !unused ? 3 * sizeof(long) : 0; }

static long value_of(neardag_scope *s, neardag_data data) {
    neardag_array here;
    OK(neardag_acquire(s, data, NEARDAG_READ, &here));
    const long value = *(const long *)here.data;
    OK(neardag_end_acquire(s, data));
    return value;
}

enum { WIDTH = 5, HEIGHT = 4, POINTS = WIDTH * HEIGHT };

static long stencil(long absent, long clamped, long wrapped, size_t x, size_t y, uint64_t iteration) {
    return (absent + 3 * clamped + 5 * wrapped + (long)(x + 10 * y + 100 * iteration)) % 100003;
}

// The wrapped neighbour is seen through a range that has its last value.
static int stencil_point(const neardag_call *call) {
    long *own = call->views[3].data;
    HOLDS(call->count == 5 && call->views[2].bytes == sizeof(long) && neardag_array_of(call, 2).extents[0] == sizeof(long));
    own[0] = stencil(first_of(call, 0), first_of(call, 1), first_of(call, 2), call->point[0], call->point[1], call->iteration);
    own[2] = 2 * own[0];
    *(long *)call->views[4].data += own[0];
    return 0;
}

static void launches_give_what_their_loops_would(int is_shared, size_t lanes) {
    static long memory[2][POINTS][3];
    long model[2][POINTS] = {{0}}, expected = 0;
    neardag_scope *s;
    neardag_collection all = {0};
    neardag_data members[2][POINTS], total, adding;
    neardag_grid grids[2];
    neardag_recording twice;
    memset(memory, 0, sizeof memory);
    OK(is_shared ? neardag_begin_shared(rt, &s) || neardag_collect(s, "x", dealt, three_longs, NULL, &all) : neardag_begin(rt, &s));
    for (size_t k = 0; k < 2; k++) {
        for (size_t i = 0; i < POINTS; i++) OK(is_shared ? neardag_get(s, all, k * POINTS + i, &members[k][i]) : neardag_lend(s, memory[k][i], 24, &members[k][i]));
        OK(neardag_make_grid(s, members[k], 2, (size_t[]){WIDTH, HEIGHT}, &grids[k]));
    }
    OK(neardag_scratch_on(s, 0, sizeof(long), &total) || neardag_reduction_with(s, total, &(neardag_reducer){sum, .lanes = lanes}, &adding));
    for (int round = 0; round < 4; round++) {
        const neardag_grid old = grids[round % 2];
        const neardag_projection projections[] = {{old, NEARDAG_READ, NEARDAG_SHIFTED, {1, 0}}, {old, NEARDAG_READ, NEARDAG_CLAMPED, {0, -1}},
                                                  {old, NEARDAG_READ, NEARDAG_WRAPPED, {-1, 1}, 16, 8}, {grids[1 - round % 2], NEARDAG_WRITE}};
        if (round == 2) OK(neardag_record_begin(s));
        OK(neardag_launch(s, TASK(stencil_point, USES({adding, NEARDAG_REDUCE})), &(neardag_domain){2, {WIDTH, HEIGHT}, {0, 1}}, projections, 4));
    }
    OK(neardag_record_end(s, &twice) || neardag_replay(s, twice, 5));
    for (size_t step = 0; step < 12; step++)
        for (size_t i = WIDTH; i < POINTS; i++) {
            const size_t x = i % WIDTH, y = i / WIDTH;
            const long *old = model[step % 2], wrapped = 2 * old[(x + WIDTH - 1) % WIDTH + (y + 1) % HEIGHT * WIDTH];
            expected += model[1 - step % 2][i] = stencil(x + 1 < WIDTH ? old[i + 1] : -1, old[i - WIDTH], wrapped, x, y, step < 2 ? 0 : step / 2 - 1);
        }
    for (size_t i = 0; i < POINTS; i++) HOLDS(value_of(s, members[0][i]) == model[0][i]);
    HOLDS(value_of(s, total) == expected);
    OK(neardag_end(s));
}

static int add_fraction(const neardag_call *call) { return *(double *)call->views[0].data += 1.0 / (double)(call->point[0] + 1), 0; }
static void sum_doubles(void *into, const void *from, size_t bytes, void *unused) { *(double *)into += bytes && !unused ? *(const double *)from : 0; }

static double harmonic_sum(const char *options) {
    neardag_runtime *own;
    neardag_scope *s;
    neardag_data x, adding;
    double total = 0;
    OK(neardag_create(options, &own) || neardag_begin(own, &s) || neardag_lend(s, &total, 8, &x));
    OK(neardag_reduction_with(s, x, &(neardag_reducer){sum_doubles, .lanes = 7}, &adding));
    OK(neardag_launch(s, TASK(add_fraction, USES({adding, NEARDAG_REDUCE})), &(neardag_domain){1, {2000}}, NULL, 0));
    OK(neardag_end(s) || neardag_destroy(own));
    return total;
}

// Halves its datum until each value has a task, which points into this task's argument.
static int halve(const neardag_call *call) {
    neardag_scope *s = neardag_scope_of(call);
    neardag_data halves[2], own = neardag_data_of(call, 0);
    const size_t count = call->views[0].bytes / sizeof(long);
    if (count == 1) return SUBMIT(s, add, USES({own, NEARDAG_WRITE}), .argument = call->argument);
    OK(neardag_split_at(s, own, count / 2 * sizeof(long), halves));
    for (long i = 0, amount; i < 2; i++) {
        amount = *(const long *)call->argument + i * (long)(count / 2) + (long)call->iteration;
        OK(neardag_expand(s, TASK(halve, USES({halves[i], NEARDAG_WRITE}), WITH(amount), .cleanup = clean)));
    }
    return 0;
}

static int misuse_expansion(const neardag_call *call) { return neardag_discard(neardag_scope_of(call), neardag_data_of(call, 7)), 0; }
static int wait_in_expansion(const neardag_call *call) { return neardag_wait_all(neardag_scope_of(call)); }

static void expansions_recurse_and_are_replayed(void) {
    long values[13] = {0};
    const long zero = 0;
    neardag_scope *s;
    neardag_data x;
    neardag_recording once;
    atomic_store(&cleaned, 0);
    OK(neardag_begin(rt, &s) || neardag_lend(s, values, sizeof values, &x) || neardag_record_begin(s));
    OK(neardag_expand(s, TASK(halve, USES({x, NEARDAG_WRITE}), WITH(zero), .cleanup = clean)));
    OK(neardag_record_end(s, &once) || neardag_replay(s, once, 2) || neardag_end(s));
    for (long i = 0; i < 13; i++) HOLDS(values[i] == 2 * i + 1);
    HOLDS(atomic_load(&cleaned) == 1 + 2 * 24);
    OK(neardag_begin(rt, &s));
    neardag_expand(s, TASK(misuse_expansion, .name = "outer"));
    GIVES(neardag_end(s), NEARDAG_FAILED, "task \"outer\" failed: neardag_discard: the handle has ended");
    REFUSES("waited for a result in an expanding task", neardag_expand(s, TASK(wait_in_expansion)));
}

static int count_down(const neardag_call *call) {
    long *left = call->argument;
    atomic_fetch_add(&polls, 1);
    return --*left != 0 ? NEARDAG_PENDING : (++*(long *)call->views[0].data, 0);
}

static struct errand {
    pthread_t thread;
    neardag_completer completer;
    long *place;
    const char *failure;
} errand;

static void *run_errand(void *unused) { return usleep(2000), *errand.place *= 10, neardag_complete(errand.completer, errand.failure), unused; }

static int start_errand(const neardag_call *call) {
    errand.place = call->views[0].data;
    return neardag_completer_of(call, &errand.completer) || pthread_create(&errand.thread, NULL, run_errand, NULL);
}

static void deferred_tasks_keep_their_data_until_they_end(int runner) {
    long value = 0;
    const long three = 3, never = -1;
    neardag_scope *s;
    neardag_data x;
    neardag_recording once;
    errand.failure = NULL;
    OK(neardag_begin(rt, &s) || neardag_lend(s, &value, 8, &x) || neardag_record_begin(s));
    OK(neardag_submit_polled(s, TASK(count_down, USES({x, NEARDAG_WRITE}), WITH(three)), runner, abandon));
    OK(neardag_record_end(s, &once) || neardag_replay(s, once, 4));
    OK(neardag_submit_deferred(s, TASK(start_errand, USES({x, NEARDAG_WRITE})), runner, abandon));
    OK(neardag_submit_deferred(s, TASK(add, USES({x, NEARDAG_WRITE}), WITH(three)), runner, abandon) || neardag_wait_all(s));
    HOLDS(value == 43 && !pthread_join(errand.thread, NULL) && atomic_load(&abandoned) == 0);
    GIVES(neardag_complete(errand.completer, NULL), NEARDAG_CANCELLED, "has ended");

    // The errand fails the scope once the endless task has been polled.
    errand.failure = "the line is dead";
    atomic_store(&polls, 0);
    OK(neardag_submit_polled(s, TASK(count_down, WITH(never)), runner, abandon));
    while (atomic_load(&polls) == 0) OK(neardag_submit_deferred(s, TASK(add, USES({x, NEARDAG_WRITE}), WITH(three)), runner, NULL)), value_of(s, x);
    neardag_submit_deferred(s, TASK(start_errand, USES({x, NEARDAG_WRITE})), runner, abandon);
    GIVES(neardag_end(s), NEARDAG_FAILED, "the line is dead");
    HOLDS(!pthread_join(errand.thread, NULL) && atomic_exchange(&abandoned, 0) == 1);
}

static _Atomic(const long *) first_address;

// Never ends by itself, and publishes where its argument is.
static int publish_argument(const neardag_call *call) {
    const int status = neardag_completer_of(call, &errand.completer);
    atomic_store(&first_address, call->argument);
    return status;
}

static void check_argument(void *argument) { HOLDS(argument == atomic_load(&first_address) && *(long *)argument == 4242); }

static void a_replayed_deferred_tasks_short_argument_stays_where_it_is(void) {
    const long argument = 4242;
    neardag_scope *s;
    neardag_recording once;
    OK(neardag_begin(rt, &s) || neardag_record_begin(s));
    OK(neardag_submit_deferred(s, TASK(publish_argument, WITH(argument)), NEARDAG_BY_WORKERS, check_argument));
    OK(neardag_record_end(s, &once) || neardag_replay(s, once, 1));
    while (!atomic_load(&first_address)) usleep(1000);
    OK(neardag_cancel(s));
    GIVES(neardag_end(s), NEARDAG_CANCELLED, "cancelled");
}

static void a_section_fails_alone(void) {
    const long one = 1;
    long seen;
    neardag_scope *s;
    neardag_data x, y;
    neardag_section section;
    OK(neardag_begin_shared(rt, &s) || neardag_scratch_on(s, ranks - 1, 8, &x) || neardag_scratch_on(s, 0, 8, &y));
    OK(neardag_section_begin(s, 1) || SUBMIT(s, give_up, USES({x, NEARDAG_WRITE}), .argument = "no pivot") || neardag_section_end(s, &section));
    OK(SUBMIT(s, add, USES({y, NEARDAG_WRITE}), WITH(one)));
    GIVES(neardag_section_wait(s, section), NEARDAG_FAILED, "no pivot");
    GIVES(neardag_copy(s, x, &seen, 8), NEARDAG_FAILED, "no pivot");
    OK(neardag_recover(s, x) || SUBMIT(s, add, USES({x, NEARDAG_WRITE}), WITH(one)) || neardag_check(s) || neardag_is_cancelled(s));
    HOLDS(value_of(s, x) == 1 && value_of(s, y) == 1);
    OK(neardag_end(s));
}

struct list {
    size_t count;
    long *values;
};

static void append(struct list *list, const void *values, size_t count) {
    list->values = realloc(list->values, (list->count + count + 1) * sizeof(long));
    if (count > 0) memcpy(list->values + list->count, values, count * sizeof(long));
    list->count += count;
}

static void *create_list(void *unused) { return atomic_fetch_add(&objects_alive, !unused), calloc(1, sizeof(struct list)); }
static void *create_nothing(void *unused) { return unused; }
static void destroy_list(void *list, void *unused) { atomic_fetch_sub(&objects_alive, !unused), free(((struct list *)list)->values), free(list); }
static size_t list_bytes(const void *list, void *unused) { return unused ? 0 : ((const struct list *)list)->count * sizeof(long); }
static void pack_list(const void *list, neardag_packer *out, void *unused) { neardag_pack(out, ((const struct list *)list)->values, list_bytes(list, unused)); }
static int unpack_list(void *list, const void *from, size_t bytes, void *unused) { return append(list, from, bytes / sizeof(long)), unused != NULL; }
static const neardag_object_type list_type = {"list", sizeof(struct list), create_list, destroy_list, list_bytes, pack_list, unpack_list, NULL};

static void join_lists(void *into, const void *from, size_t bytes, void *unused) {
    if (bytes == sizeof(struct list) && !unused) append(into, ((const struct list *)from)->values, ((const struct list *)from)->count);
}

// Appends its other lists, and then its argument, to its first.
static int extend(const neardag_call *call) {
    for (size_t i = 1; i < call->count; i++) join_lists(call->views[0].data, call->views[i].data, call->views[i].bytes, NULL);
    return append(call->views[0].data, call->argument, 1), 0;
}

static void objects_grow_travel_and_are_saved(const char *folder) {
    static double matrix[6][10];
    neardag_scope *s;
    neardag_collection all;
    neardag_data lists[8], joined, joining, block, own;
    neardag_memory_use use;
    neardag_balance balance;
    uint64_t step = 99, steps[3];
    size_t count;
    int owner, is_concerned;
    OK(neardag_begin_shared(rt, &s) || neardag_collect_objects(s, "list", dealt, &list_type, NULL, &all));
    for (long key = 0; key < 8; key++) OK(neardag_get(s, all, (uint64_t)key, &lists[key]));
    const neardag_saved_list saved[] = {{"lists", lists, 8, "fibonacci"}};
    const neardag_checkpoints checkpoints = {folder, saved, 1, 2};
    OK(neardag_restore_latest(s, &checkpoints, &step) || neardag_time_tasks(s, lists, 8));
    for (long key = 0; key < 8; key++) {
        const neardag_access uses[] = {{lists[key], NEARDAG_WRITE}, {lists[(key + 7) % 8], NEARDAG_READ}, {lists[(key + 6) % 8], NEARDAG_READ}};
        const neardag_task task = {extend, uses, key < 2 ? 1 : 3, WITH(key)};
        OK(neardag_concerns(s, &task, &is_concerned));
        HOLDS(key >= 2 || is_concerned == (dealt((uint64_t)key, NULL) == rank));
        if (is_concerned) OK(neardag_submit(s, &task));
        OK(neardag_save(s, &checkpoints, (uint64_t)key));
    }
    HOLDS(step == 99 && value_of(s, lists[7]) == 41);
    OK(neardag_rebalance(s, lists, 8, &balance) || neardag_move_for_good(s, lists[7], 0) || neardag_owner(s, lists[7], &owner));
    HOLDS(owner == 0 && balance.imbalance_after >= 1 && balance.imbalance_after <= balance.imbalance_before);

    OK(neardag_own_on(s, ranks - 1, &list_type, &joined) || neardag_reduction(s, joined, NULL, join_lists, NULL, &joining));
    for (long key = 0; key < 8; key++) OK(SUBMIT(s, extend, USES({joining, NEARDAG_REDUCE}, {lists[key], NEARDAG_READ}), WITH(key)));
    HOLDS(value_of(s, joined) == 1 + 1 + 3 + 5 + 9 + 15 + 25 + 41 + 8);
    OK(neardag_copy_to(s, lists[5], 0) || neardag_release(s, lists[5]) || neardag_discard(s, lists[6]) || neardag_discard(s, joined));
    HOLDS(value_of(s, lists[6]) == 0);

    OK(neardag_restore(s, &checkpoints, 6));
    HOLDS(value_of(s, lists[6]) == 25 && value_of(s, lists[7]) == 0);
    GIVES(neardag_restore(s, &checkpoints, 2), NEARDAG_FILE, "step-0000000002");
    OK(neardag_restore_latest(s, &checkpoints, &step) || neardag_saved_steps(folder, steps, 3, &count));
    HOLDS(step == 7 && count == 2 && steps[0] == 7 && steps[1] == 6 && value_of(s, lists[7]) == 41);
    OK(neardag_end(s));

    // A block with gaps is saved without them, and only into its own shape.
    char own_folder[1000];
    snprintf(own_folder, sizeof own_folder, "%s/%d", folder, rank);
    const neardag_checkpoints of_block = {own_folder, &(neardag_saved_list){"block", &block, 1}, 1};
    matrix[2][3] = 23;
    OK(neardag_begin(rt, &s) || neardag_lend_matrix(s, &matrix[1][1], 3, 2, 10, 8, &block) || neardag_save(s, &of_block, 1));
    OK(neardag_lend_matrix(s, &matrix[4][0], 2, 3, 3, 8, &block));
    GIVES(neardag_restore(s, &of_block, 1), NEARDAG_FILE, "[3, 2, 1] of 8 bytes");
    OK(neardag_lend_matrix(s, &matrix[0][6], 3, 2, 10, 8, &block) || neardag_restore(s, &of_block, 1));
    OK(neardag_own(s, &list_type, NULL, 0, &own) || neardag_wait_all(s));
    for (long i = 0; i < 1000; i++) OK(SUBMIT(s, extend, USES({own, NEARDAG_WRITE}), WITH(i)));
    HOLDS(value_of(s, own) == 1000 && !neardag_memory(s, &use) && use.reserved_bytes >= 8000);
    OK(neardag_discard(s, own) || neardag_throttle(s, 0) || neardag_keep(s, s, clean) || neardag_end(s));
    HOLDS(matrix[1][8] == 23 && atomic_load(&objects_alive) == 0);

    neardag_object_type broken = list_type;
    broken.reserved[3] = 1;
    OK(neardag_begin(rt, &s));
    GIVES(neardag_own_on(s, 0, &broken, &own), NEARDAG_MISUSE, "`reserved` in the type is not all zeros");
    GIVES(neardag_end(s), NEARDAG_MISUSE, "`reserved` in the type is not all zeros");
    GIVES(neardag_create_with(&(neardag_setup){.reserved = {1}}, &(neardag_runtime *){NULL}), NEARDAG_MISUSE, "`reserved` in the setup");
    broken = list_type;
    broken.name = "broken";
    broken.create = create_nothing;
    OK(neardag_begin(rt, &s) || neardag_own_on(s, 0, &broken, &own));
    SUBMIT(s, extend, USES({own, NEARDAG_WRITE}));
    GIVES(neardag_end(s), NEARDAG_FAILED, "`create` of the type \"broken\" returned NULL");
    broken.pack = NULL;
    REFUSES("needs `pack` and `unpack`", neardag_own_on(s, 0, &broken, &own));
    REFUSES("cannot be copied as bytes", neardag_own(s, &list_type, create_list(NULL), 0, &own), neardag_copy(s, own, &step, 8));
    REFUSES("cannot be \"two words\"", neardag_save(s, &(neardag_checkpoints){folder, &(neardag_saved_list){"two words"}, 1}, 1));
    HOLDS(atomic_load(&objects_alive) == 0);
}

static void bad_launches_are_refused(void) {
    neardag_data x;
    neardag_grid grid;
    const neardag_domain line = {1, {1}};
#define ON_A_GRID neardag_scratch(s, 8, &x), neardag_make_grid(s, &x, 1, &(size_t){1}, &grid)
    REFUSES("1, 2 or 3 dimensions", neardag_launch(s, TASK(add), &(neardag_domain){0}, NULL, 0));
    REFUSES("only its own member", ON_A_GRID, neardag_launch(s, TASK(add), &line, &(neardag_projection){grid, NEARDAG_WRITE, 0, {1}}, 1));
    REFUSES("has 1 dimensions, and the launch 2", ON_A_GRID, neardag_launch(s, TASK(add), &(neardag_domain){2, {1, 1}}, &(neardag_projection){grid, NEARDAG_READ}, 1));
    REFUSES("beyond a grid", ON_A_GRID, neardag_launch(s, TASK(add), &(neardag_domain){1, {2}}, &(neardag_projection){grid, NEARDAG_READ}, 1));
    neardag_scope *s;
    OK(neardag_begin(rt, &s));
    ON_A_GRID, neardag_launch(s, TASK(add), &line, &(neardag_projection){grid, NEARDAG_READ, .start = 4, .bytes = 8}, 1);
    GIVES(neardag_end(s), NEARDAG_FAILED, "takes the bytes 4..12 of a member that has 8 (at point [0])");
    OK(neardag_begin(rt, &s));
    neardag_submit_device(s, TASK(.name = "kernel"), &(neardag_device_task){add});
    GIVES(neardag_end(s), NEARDAG_OTHER, "needs a device");
}

static void a_datum_that_has_moved_is_taken_back_with_its_last_value(void) {
    neardag_scope *s;
    neardag_data x;
    long own = 5, amount = 2;
    OK(neardag_begin_shared(rt, &s) || neardag_scratch_on(s, 0, sizeof own, &x));
    if (rank == 0) OK(neardag_lend_shared(s, x, &own, sizeof own));
    OK(neardag_move_to(s, x, ranks - 1) || SUBMIT(s, add, USES({x, NEARDAG_WRITE}), WITH(amount)) || neardag_take_back(s, x));
    HOLDS(own == (rank == 0 ? 7 : 5));
    OK(neardag_end(s));
}

static int lend_again(const neardag_call *call) {
    neardag_data again;
    return neardag_lend(neardag_scope_of(call), call->argument, sizeof(long), &again);
}

static void an_expansion_cannot_lend_what_its_scope_has(void) {
    neardag_scope *s;
    neardag_data x;
    long own = 0;
    OK(neardag_begin(rt, &s) || neardag_lend(s, &own, sizeof own, &x));
    neardag_expand(s, TASK(lend_again, .argument = &own));
    GIVES(neardag_end(s), NEARDAG_FAILED, "overlaps some that is lent");
}

static void a_subset_has_its_own_ranks(void) {
    neardag_runtime *last, *left;
    neardag_scope *s;
    int own, size;
    OK(neardag_subset(rt, "last", &(int){ranks - 1}, 1, &last) || neardag_survivors(rt, &left) || neardag_world(left, &own, &size));
    HOLDS((last != NULL) == (rank == ranks - 1) && own == rank && size == ranks);
    if (last) OK(neardag_begin_shared(last, &s) || neardag_scope_ranks(s, &own, &size) || neardag_end(s)), HOLDS(own == 0 && size == 1);
    GIVES(neardag_destroy(rt), NEARDAG_MISUSE, "before the groups");
    OK(neardag_destroy(last) || neardag_destroy(left));
}

int main(int count, char **arguments) {
    HOLDS(count == 2);
    OK(neardag_create("workers=2", &rt) || neardag_world(rt, &rank, &ranks));
    for (int variant = 0; variant < 4; variant++) launches_give_what_their_loops_would(variant % 2, variant < 2 ? 0 : 3);
    HOLDS(harmonic_sum("workers=1") == harmonic_sum("workers=2") && harmonic_sum("workers=2") > 8);
    bad_launches_are_refused();
    expansions_recurse_and_are_replayed();
    for (int runner = NEARDAG_BY_WORKERS; runner <= NEARDAG_BY_SUBMITTER; runner++) deferred_tasks_keep_their_data_until_they_end(runner);
    a_replayed_deferred_tasks_short_argument_stays_where_it_is();
    a_section_fails_alone();
    objects_grow_travel_and_are_saved(arguments[1]);
    a_datum_that_has_moved_is_taken_back_with_its_last_value();
    an_expansion_cannot_lend_what_its_scope_has();
    a_subset_has_its_own_ranks();
    OK(neardag_destroy(rt));
    printf("passed on %d\n", ranks);
}
