/* examples/task_costs.rs through the C interface: task-costs-c KIND STEPS. It submits the same empty tasks to one worker. */
#include <neardag.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDTH = 16, STEPS_PER_EXPANSION = 50 };

static neardag_runtime *rt;
static const char *kind;
static size_t steps;
static uint64_t cells[2][WIDTH];

struct rows {
    neardag_data at[2][WIDTH];
};

static int is(const char *name) { return strcmp(kind, name) == 0; }
static int empty(const neardag_call *call) { return (void)call, 0; }

// Runs the statement for each task of `count` steps, with its left, middle and right inputs as a, b and c, and its output as out.
#define STENCIL(rows, count, ...)                                                                               \
    for (size_t step = 0; step < (count); step++) {                                                             \
        const neardag_data *from = (rows).at[step % 2], *to = (rows).at[(step + 1) % 2];                        \
        for (size_t i = 0; i < WIDTH; i++) {                                                                    \
            const neardag_data a = from[(i + WIDTH - 1) % WIDTH], b = from[i], c = from[(i + 1) % WIDTH], out = to[i]; \
            (void)a, (void)b, (void)c, (void)out;                                                               \
            __VA_ARGS__;                                                                                        \
        }                                                                                                       \
    }
#define READ(data) {data, NEARDAG_READ}
#define WRITE(data) {data, NEARDAG_WRITE}
#define USES(...) .accesses = (neardag_access[]){__VA_ARGS__}, .count = sizeof((neardag_access[]){__VA_ARGS__}) / sizeof(neardag_access)
#define TASK(...) (&(neardag_task){.body = empty, __VA_ARGS__})
#define FOUR USES(READ(a), READ(b), READ(c), WRITE(out))

static void plain(neardag_scope *s, const struct rows *rows, size_t count) { STENCIL(*rows, count, neardag_submit(s, TASK(FOUR))) }

static void add(void *into, const void *from, size_t bytes, void *unused) {
    (void)bytes, (void)unused;
    *(uint64_t *)into += *(const uint64_t *)from;
}

static int expand(const neardag_call *call) {
    struct rows rows;
    for (size_t i = 0; i < 2 * WIDTH; i++) rows.at[i / WIDTH][i % WIDTH] = neardag_data_of(call, i);
    plain(neardag_scope_of(call), &rows, STEPS_PER_EXPANSION);
    return 0;
}

// The stencil as launches, on two rows of `width` handles that lie end to end.
static void launched(neardag_scope *s, const neardag_data *handles, size_t width) {
    neardag_grid grids[2];
    for (size_t row = 0; row < 2; row++) neardag_make_grid(s, handles + row * width, 1, &width, &grids[row]);
    for (size_t step = 0; step < steps; step++) {
        const neardag_projection projections[] = {
            {.grid = grids[step % 2], .mode = NEARDAG_READ, .edge = NEARDAG_WRAPPED, .offset = {-1}},
            {.grid = grids[step % 2], .mode = NEARDAG_READ},
            {.grid = grids[step % 2], .mode = NEARDAG_READ, .edge = NEARDAG_WRAPPED, .offset = {1}},
            {.grid = grids[(step + 1) % 2], .mode = NEARDAG_WRITE},
        };
        neardag_launch(s, TASK(), &(neardag_domain){.dimensions = 1, .end = {width}}, projections, 4);
    }
}

static int launches_of(neardag_scope *s, void *width_given) {
    const size_t width = *(size_t *)width_given;
    uint64_t *values = calloc(2 * width, sizeof *values);
    neardag_data *handles = calloc(2 * width, sizeof *handles);
    neardag_keep(s, values, free);
    for (size_t i = 0; i < 2 * width; i++) neardag_lend(s, &values[i], 8, &handles[i]);
    launched(s, handles, width);
    free(handles);
    return 0;
}

static struct rows lend_cells(neardag_scope *s) {
    struct rows rows;
    for (size_t row = 0; row < 2; row++) {
        neardag_data whole;
        if (is("parts")) {
            neardag_lend(s, cells[row], sizeof cells[row], &whole);
            neardag_split(s, whole, 8, rows.at[row], WIDTH);
        } else {
            for (size_t i = 0; i < WIDTH; i++) neardag_lend(s, &cells[row][i], 8, &rows.at[row][i]);
        }
    }
    return rows;
}

static int local(neardag_scope *s, void *unused) {
    const struct rows rows = lend_cells(s);
    (void)unused;
    if (is("plain") || is("parts") || is("owned")) {
        plain(s, &rows, steps);
    } else if (is("section")) {
        neardag_section_begin(s, 0);
        plain(s, &rows, steps);
        neardag_section_end(s, NULL);
    } else if (is("read-twice")) {
        STENCIL(rows, steps, neardag_submit(s, TASK(USES(READ(a), READ(b), READ(b), WRITE(out)))))
    } else if (is("priority")) {
        STENCIL(rows, steps, neardag_submit(s, TASK(FOUR, .priority = 1)))
    } else if (is("commuting")) {
        STENCIL(rows, steps, neardag_submit(s, TASK(USES(READ(a), READ(b), READ(c), {out, NEARDAG_COMMUTE}))))
    } else if (is("commuting-together")) {
        struct rows same = rows;
        memcpy(same.at[1], rows.at[0], sizeof same.at[1]);
        STENCIL(same, steps, neardag_submit(s, TASK(USES(READ(a), READ(b), READ(c), {rows.at[1][0], NEARDAG_COMMUTE}))))
    } else if (is("reducing")) {
        neardag_data total, sum;
        neardag_scratch(s, 8, &total);
        neardag_reduction(s, total, NULL, add, NULL, &sum);
        STENCIL(rows, steps, neardag_submit(s, TASK(USES(READ(a), READ(b), {sum, NEARDAG_REDUCE}, WRITE(out)))))
    } else if (is("scratch")) {
        STENCIL(rows, steps / 2, {
            neardag_data scratch;
            neardag_scratch(s, 64, &scratch);
            neardag_submit(s, TASK(USES(READ(b), WRITE(scratch))));
            neardag_submit(s, TASK(USES(READ(scratch), WRITE(out))));
            neardag_discard(s, scratch);
        })
    } else if (is("polled")) {
        STENCIL(rows, steps, neardag_submit_polled(s, TASK(FOUR), NEARDAG_BY_WORKERS, NULL))
    } else if (is("replayed")) {
        neardag_recording two_steps;
        neardag_record_begin(s);
        plain(s, &rows, 2);
        neardag_record_end(s, &two_steps);
        neardag_replay(s, two_steps, steps / 2);
    } else if (is("launched")) {
        launched(s, (const neardag_data *)rows.at, WIDTH);
    } else if (is("expanded")) {
        neardag_access all[2 * WIDTH];
        for (size_t i = 0; i < 2 * WIDTH; i++) all[i] = (neardag_access)WRITE(rows.at[i / WIDTH][i % WIDTH]);
        for (size_t i = 0; i < steps / STEPS_PER_EXPANSION; i++) neardag_expand(s, &(neardag_task){.body = expand, .accesses = all, .count = 2 * WIDTH});
    } else {
        return neardag_fail("there is no such kind of task");
    }
    return 0;
}

static int owner(uint64_t key, void *ranks) { return (int)(key % (uint64_t) * (int *)ranks); }
static size_t one_word(uint64_t key, void *unused) { return (void)key, (void)unused, 8; }

static int shared(neardag_scope *s, void *ranks) {
    neardag_collection x;
    struct rows rows;
    neardag_collect(s, "x", owner, one_word, ranks, &x);
    for (size_t i = 0; i < 2 * WIDTH; i++) neardag_get(s, x, i, &rows.at[i / WIDTH][i % WIDTH]);
    if (is("shared-handles")) return plain(s, &rows, steps), 0;
    for (size_t step = 0; step < steps; step++) {
        const size_t from = step % 2 * WIDTH, to = WIDTH - from;
        for (size_t i = 0; i < WIDTH; i++) {
            neardag_data a, b, c, out;
            neardag_get(s, x, from + (i + WIDTH - 1) % WIDTH, &a);
            neardag_get(s, x, from + i, &b);
            neardag_get(s, x, from + (i + 1) % WIDTH, &c);
            neardag_get(s, x, to + i, &out);
            neardag_submit(s, TASK(FOUR));
        }
    }
    return 0;
}

static int one_task(neardag_scope *s, void *unused) {
    neardag_data a, b, c, out;
    (void)unused;
    neardag_lend(s, &cells[0][0], 8, &a);
    neardag_lend(s, &cells[0][1], 8, &b);
    neardag_lend(s, &cells[0][2], 8, &c);
    neardag_lend(s, &cells[0][3], 8, &out);
    return neardag_submit(s, TASK(FOUR));
}

// Returns a status, and says how many tasks should have run.
static int run(size_t *tasks) {
    neardag_scope *s;
    size_t width = WIDTH;
    int rank, ranks, status = 0;
    const int is_wide = sscanf(kind, "launches-of-%zu", &width) == 1;
    *tasks = width * steps + (is("expanded") ? steps / STEPS_PER_EXPANSION : 0);
    if (is_wide) return neardag_run(rt, launches_of, &width);
    if (is("shared") || is("shared-handles")) return neardag_world(rt, &rank, &ranks) || neardag_run_shared(rt, shared, &ranks);
    if (is("owned")) return neardag_begin(rt, &s) || local(s, NULL) || neardag_end(s);
    if (!is("scope")) return neardag_run(rt, local, NULL);
    for (size_t i = 0; i < *tasks && !status; i++) status = neardag_run(rt, one_task, NULL);
    return status;
}

int main(int argc, char **argv) {
    size_t expected;
    uint64_t counted;
    if (argc != 3) return fprintf(stderr, "usage: task-costs-c KIND STEPS\n"), 2;
    kind = argv[1];
    steps = strtoull(argv[2], NULL, 10);
    if (neardag_create("workers=1", &rt) || run(&expected) || neardag_statistic(rt, "tasks", 0, &counted) || neardag_destroy(rt))
        return fprintf(stderr, "%s\n", neardag_message()), 1;
    return counted != expected;
}
