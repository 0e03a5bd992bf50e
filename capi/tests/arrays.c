// Blocks of arrays, lent and split, against a sequential run; on any number of ranks, and on the device if an argument names one.
#include "checks.h"

enum { NX = 45, NY = 22, NZ = 6, CELLS = NX * NY * NZ, BLOCKS = 4, MOST_HANDLES = 400 };

static neardag_runtime *rt;
static int rank, ranks, has_device;
static uint32_t host[CELLS], model[CELLS];
static uint64_t seed;

static size_t below(size_t end) { return (seed = seed * 6364136223846793005u + 1442695040888963407u, (size_t)(seed >> 33) % end); }
static size_t count_of(neardag_array a) { return a.extents[0] * a.extents[1] * a.extents[2]; }

// The element that is at `index` if the array had no gaps.
static uint32_t *at(neardag_array a, size_t index) {
    const size_t i = index % a.extents[0], j = index / a.extents[0] % a.extents[1], k = index / a.extents[0] / a.extents[1];
    return (uint32_t *)a.data + i * a.strides[0] + j * a.strides[1] + k * a.strides[2];
}

// The result depends on every value of both, and on their shapes.
static void mix(neardag_array into, neardag_array from) {
    uint32_t hash = (uint32_t)(from.extents[0] + 64 * from.extents[1] + 4096 * into.extents[1]);
    for (size_t i = 0; i < count_of(from); i++) hash = hash * 31 + *at(from, i);
    for (size_t i = 0; i < count_of(into); i++) *at(into, i) = *at(into, i) * 3 + hash + (uint32_t)i;
}

static int mix_task(const neardag_call *call) {
    const neardag_array into = neardag_array_of(call, 0);
    neardag_array from = neardag_array_of(call, 1);
    // A region is bytes.
    if (from.element_bytes == 1) from = (neardag_array){from.data, 4, {from.extents[0] / 4, 1, 1}, {1, 0, 0}};
    HOLDS(call->views[0].bytes == 4 * count_of(into) && call->views[0].data == into.data);
    return mix(into, from), 0;
}

static int count_up_on_device(const neardag_call *call) {
    const neardag_array a = neardag_array_of(call, 0);
    const neardag_kernel_argument arguments[] = {{a.data, 0}};
    const char *source = "kernel void count_up(global uint *x) { x[get_global_id(0)] += get_global_id(0); }";
    HOLDS(a.strides[1] == a.extents[0]);
    return neardag_launch_kernel(call, &(neardag_kernel){source, "count_up", arguments, 1, 1, {count_of(a)}});
}

static int add_ones(const neardag_call *call) {
    const neardag_array a = neardag_array_of(call, 0);
    for (size_t i = 0; i < count_of(a); i++) *at(a, i) += (uint32_t)(1 + a.extents[1]);
    return 0;
}

static void add_all(void *into, const void *from, size_t bytes, void *unused) {
    for (size_t i = 0; i < bytes / 4 && !unused; i++) ((uint32_t *)into)[i] += ((const uint32_t *)from)[i];
}

// Splits its first datum into rows, and mixes the second into each.
static int mix_rows(const neardag_call *call) {
    neardag_scope *s = neardag_scope_of(call);
    const neardag_array shape = neardag_array_of(call, 0);
    neardag_data rows[NX];
    OK(neardag_split_array(s, neardag_data_of(call, 0), (size_t[]){1, NY, NZ}, rows, shape.extents[0]));
    for (size_t i = 0; i < shape.extents[0]; i++) SUBMIT(s, mix_task, USES({rows[i], NEARDAG_WRITE}, {neardag_data_of(call, 1), NEARDAG_READ}));
    return 0;
}

// Four blocks that interleave: the top's even and odd rows, and the left and the right of the bottom.
static neardag_array block(uint32_t *array, uint64_t key) {
    if (key < 2) return (neardag_array){array + key, 4, {10, NY, NZ}, {2, NX, NX * NY}};
    return (neardag_array){array + 21 + (key - 2) * 11 * NX, 4, {23, 11, key == 2 ? NZ : 1}, {1, NX, NX * NY}};
}

static int dealt(uint64_t key, void *unused) { return unused ? 0 : (int)key % ranks; }
static void shape_of(uint64_t key, neardag_array *shape, void *unused) { *shape = block(unused ? model : host, key); }

// A datum, and where the sequential run has it.
static struct handle {
    neardag_data data;
    neardag_array model;
    uint64_t root;
} handles[MOST_HANDLES];
static size_t handle_count;

static void split_at_random(neardag_scope *s, struct handle whole) {
    size_t size[3], counts[3];
    neardag_data parts[27];
    for (int axis = 0; axis < 3; axis++) {
        size[axis] = whole.model.extents[axis] / (1 + below(2)) + 1;
        counts[axis] = (whole.model.extents[axis] + size[axis] - 1) / size[axis];
    }
    const size_t count = counts[0] * counts[1] * counts[2];
    OK(neardag_split_array(s, whole.data, size, parts, count));
    for (size_t index = 0; index < count && handle_count < MOST_HANDLES; index++) {
        const size_t place[3] = {index % counts[0], index / counts[0] % counts[1], index / counts[0] / counts[1]};
        struct handle part = {parts[index], whole.model, whole.root};
        for (int axis = 0; axis < 3; axis++) {
            const size_t left = whole.model.extents[axis] - place[axis] * size[axis];
            part.model.data = (uint32_t *)part.model.data + place[axis] * size[axis] * whole.model.strides[axis];
            part.model.extents[axis] = left < size[axis] ? left : size[axis];
        }
        handles[handle_count++] = part;
    }
}

static void take_a_step(neardag_scope *s, int is_shared) {
    static uint32_t copy[CELLS];
    const struct handle a = handles[below(handle_count)], b = handles[below(handle_count)], whole = handles[a.root];
    const int steering = is_shared && below(3) == 0 ? NEARDAG_ON_RANK : NEARDAG_ANYWHERE, place = (int)below((size_t)ranks);
    const size_t choice = below(12), count = count_of(b.model);
    neardag_data made;
    neardag_recording recording;
    neardag_array in_place;
    if (a.root == b.root) return;
    if (choice == 0) {
        split_at_random(s, a);
    } else if (choice == 1) {
        OK(neardag_copy(s, b.data, copy, 4 * count));
        for (size_t i = 0; i < count; i++) HOLDS(copy[i] == *at(b.model, i));
    } else if (choice == 2) {
        OK(neardag_reduction(s, whole.data, NULL, add_all, NULL, &made));
        OK(SUBMIT(s, add_ones, USES({made, NEARDAG_REDUCE}), .steering = steering, .place = place));
        OK(neardag_discard(s, made));
        for (size_t i = 0; i < count_of(whole.model); i++) *at(whole.model, i) += (uint32_t)(1 + whole.model.extents[1]);
    } else if (choice == 3 && is_shared && count >= 8) {
        const size_t run = count / 4, start = below(run);
        OK(neardag_region(s, b.data, 4 * start, 4 * run, 2, 8 * run, &made));
        OK(SUBMIT(s, mix_task, USES({a.data, NEARDAG_WRITE}, {made, NEARDAG_READ}), .steering = steering, .place = place));
        for (size_t i = 0; i < 2 * run; i++) copy[i] = *at(b.model, start + i + i / run * run);
        mix(a.model, (neardag_array){copy, 4, {2 * run, 1, 1}, {1, 0, 0}});
    } else if (choice == 4) {
        OK(neardag_record_begin(s));
        OK(SUBMIT(s, mix_task, USES({a.data, NEARDAG_WRITE}, {b.data, NEARDAG_READ})));
        OK(SUBMIT(s, mix_task, USES({b.data, NEARDAG_WRITE}, {a.data, NEARDAG_READ})));
        OK(neardag_record_end(s, &recording) || neardag_replay(s, recording, 6) || neardag_discard_recording(s, recording));
        for (int i = 0; i < 6; i++) mix(a.model, b.model), mix(b.model, a.model);
    } else if (choice == 5) {
        OK(neardag_expand(s, TASK(mix_rows, USES({a.data, NEARDAG_WRITE}, {b.data, NEARDAG_READ}), .steering = steering, .place = place)));
        neardag_array row = a.model;
        row.extents[0] = 1;
        for (size_t i = 0; i < a.model.extents[0]; i++) row.data = at(a.model, i), mix(row, b.model);
    } else if (choice == 6) {
        OK(neardag_acquire(s, a.data, NEARDAG_WRITE, &in_place));
        if (in_place.data) HOLDS(*at(in_place, count_of(a.model) - 1) == *at(a.model, count_of(a.model) - 1)), *at(in_place, 0) += 5;
        OK(neardag_end_acquire(s, a.data));
        *at(a.model, 0) += 5;
    } else if (choice == 7 && has_device) {
        OK(neardag_submit_device(s, TASK(USES({a.data, NEARDAG_WRITE})), &(neardag_device_task){count_up_on_device}));
        for (size_t i = 0; i < count_of(a.model); i++) *at(a.model, i) += (uint32_t)i;
    } else if (choice == 8 && is_shared) {
        OK(below(2) ? neardag_move_to(s, whole.data, place) : neardag_broadcast(s, b.data));
    } else if (choice == 9) {
        neardag_grid from, to;
        const struct handle other = handles[(a.root + 1) % BLOCKS], third = handles[(a.root + 2) % BLOCKS];
        if (b.root == other.root || b.root == third.root) return;
        OK(neardag_make_grid(s, (neardag_data[]){b.data, third.data}, 1, &(size_t){2}, &from));
        OK(neardag_make_grid(s, (neardag_data[]){a.data, other.data}, 1, &(size_t){2}, &to));
        const neardag_projection projections[] = {{to, NEARDAG_WRITE}, {from, NEARDAG_READ, NEARDAG_WRAPPED, {1}}};
        for (int i = 0; i < 3; i++) {
            OK(neardag_launch(s, TASK(mix_task), &(neardag_domain){1, {2}}, projections, 2));
            mix(a.model, third.model), mix(other.model, b.model);
        }
        OK(neardag_discard_grid(s, from) || neardag_discard_grid(s, to));
    } else {
        OK(SUBMIT(s, mix_task, USES({a.data, NEARDAG_WRITE}, {b.data, NEARDAG_READ}), .steering = steering, .place = place));
        mix(a.model, b.model);
    }
}

static void a_random_program_gives_the_sequential_result(int is_shared) {
    neardag_scope *s;
    neardag_collection all = {0};
    for (size_t i = 0; i < CELLS; i++) host[i] = model[i] = (uint32_t)below(1000);
    OK((is_shared ? neardag_begin_shared : neardag_begin)(rt, &s));
    if (is_shared) OK(neardag_collect_arrays(s, "block", dealt, shape_of, NULL, &all));
    for (handle_count = 0; handle_count < BLOCKS; handle_count++) {
        struct handle *own = &handles[handle_count];
        const neardag_array lent = block(host, handle_count);
        *own = (struct handle){{0, 0}, block(model, handle_count), handle_count};
        OK(is_shared ? neardag_get(s, all, handle_count, &own->data) : neardag_lend_array(s, &lent, &own->data));
        if (is_shared && dealt(handle_count, NULL) == rank) OK(neardag_lend_shared_array(s, own->data, &lent));
    }
    for (int step = 0; step < 120; step++) take_a_step(s, is_shared);
    OK(neardag_end(s));
    for (uint64_t key = 0; key < BLOCKS; key++)
        if (is_shared && dealt(key, NULL) != rank)
            for (size_t i = 0; i < count_of(block(host, key)); i++) *at(block(host, key), i) = *at(block(model, key), i);
    HOLDS(!memcmp(host, model, sizeof host));
}

static int number_matrix(const neardag_call *call) {
    const neardag_matrix m = neardag_matrix_of(call, 0);
    for (size_t j = 0; j < m.cols; j++)
        for (size_t i = 0; i < m.rows; i++) ((uint32_t *)m.data)[i + j * m.ld] = (uint32_t)(100 * m.rows + 10 * i + j);
    return 0;
}

static void row_blocks_do_not_overlap_and_other_blocks_do(void) {
    neardag_scope *s;
    neardag_data top, bottom, parts[4], x;
    memset(host, 0, sizeof host);
    OK(neardag_begin(rt, &s));
    OK(neardag_lend_matrix(s, host, 2, 3, 8, 4, &top) || neardag_lend_matrix(s, host + 2, 5, 3, 8, 4, &bottom));
    OK(neardag_split_matrix(s, bottom, 4, 2, parts, 4));
    const neardag_data first_part = parts[0];
    OK(neardag_split_matrix(s, bottom, 4, 2, parts, 4));
    HOLDS(parts[0].id == first_part.id);
    OK(SUBMIT(s, number_matrix, USES({top, NEARDAG_WRITE})) || SUBMIT(s, number_matrix, USES({parts[3], NEARDAG_WRITE})));
    OK(neardag_lend_matrix(s, NULL, 0, 3, 0, 4, &x) || SUBMIT(s, number_matrix, USES({x, NEARDAG_WRITE})));
    OK(neardag_end(s));
    HOLDS(host[1 + 2 * 8] == 212 && host[6 + 2 * 8] == 100 && host[5 + 2 * 8] == 0 && host[7] == 0);

    const neardag_array cube = block(host, 2), backwards = {host + 9, 4, {3, 1, 1}, {(size_t)-1}}, transposed = {host, 4, {3, 3, 1}, {8, 1}};
    REFUSES("overlaps", neardag_lend_matrix(s, host, 2, 3, 8, 4, &x), neardag_lend_matrix(s, host + 17, 2, 2, 8, 4, &x));
    REFUSES("overlaps", neardag_lend_array(s, &cube, &x), neardag_lend_const(s, at(cube, count_of(cube) - 1), 1, &x));
    REFUSES("leading dimension is 2", neardag_lend_matrix(s, host, 3, 3, 2, 4, &x));
    REFUSES("size of zero", neardag_lend_matrix(s, host, 3, 3, 3, 0, &x));
    REFUSES("cannot have", neardag_lend_matrix(s, host, SIZE_MAX / 2, 3, SIZE_MAX / 2, 4, &x));
    REFUSES("stays in memory", neardag_lend_matrix(s, host, 3, 3, SIZE_MAX / 2, 4, &x));
    REFUSES("dimension 0 has the stride -1", neardag_lend_array(s, &backwards, &x));
    REFUSES("dimension 1 has the stride 1", neardag_lend_array(s, &transposed, &x));
    REFUSES("may have gaps", neardag_lend_array(s, &cube, &x), neardag_split(s, x, 4 * count_of(cube), parts, 1));
    REFUSES("do not make 4 blocks", neardag_lend_array(s, &cube, &x), neardag_split_matrix(s, x, 12, 6, parts, 4));
    REFUSES("has no shape", neardag_lend(s, host, 16, &x), neardag_split_matrix(s, x, 1, 1, parts, 4));
    REFUSES("only be read", neardag_lend_const_array(s, &cube, &x), SUBMIT(s, number_matrix, USES({x, NEARDAG_WRITE})));

    OK(neardag_begin(rt, &s) || neardag_lend_array(s, &cube, &x));
    SUBMIT(s, number_matrix, USES({x, NEARDAG_WRITE}));
    GIVES(neardag_end(s), NEARDAG_FAILED, "as a matrix, which that is not");
}

static int nothing(const neardag_call *call) { return call == NULL; }

// On two imposed zones, each of which has half of a matrix's columns.
static void a_block_counts_by_its_own_elements_on_its_own_zone(void) {
    enum { ORDER = 2048, ROWS = 100, COLS = 300 };
    neardag_runtime *zoned;
    neardag_scope *s;
    neardag_data left, right, tiles[2];
    void *memory;
    uint64_t local = 0, remote = 0;
    OK(neardag_create("topology=pack:2 [numa] core:1 pu:1; placement=deal", &zoned));
    OK(neardag_allocate(zoned, ORDER * ORDER * sizeof(float), "blocks", &memory) || neardag_begin(zoned, &s));
    float *const a = memory;
    OK(neardag_lend_matrix(s, a + 7, ROWS, COLS, ORDER, sizeof *a, &left));
    OK(neardag_lend_matrix(s, a + 7 + (ORDER - COLS) * ORDER, 2 * ROWS, COLS, ORDER, sizeof *a, &right));
    OK(neardag_split_matrix(s, right, ROWS / 2 * 3, COLS, tiles, 2));
    OK(SUBMIT(s, nothing, USES({left, NEARDAG_WRITE}, {tiles[1], NEARDAG_READ}), .steering = NEARDAG_ON_ZONE, .place = 0) || neardag_end(s));
    OK(neardag_statistic(zoned, "local_bytes", 0, &local) || neardag_statistic(zoned, "remote_bytes", 0, &remote));
    HOLDS(local == ROWS * COLS * sizeof *a && remote == local / 2);
    OK(neardag_free(memory) || neardag_destroy(zoned));
}

int main(int count, char **arguments) {
    has_device = count > 1;
    OK(neardag_create(has_device ? arguments[1] : "workers=2", &rt) || neardag_world(rt, &rank, &ranks));
    row_blocks_do_not_overlap_and_other_blocks_do();
    a_block_counts_by_its_own_elements_on_its_own_zone();
    for (int program = 0; program < 24; program++) {
        seed = (uint64_t)program;
        a_random_program_gives_the_sequential_result(program % 4 > 0);
    }
    uint64_t on_device = 0;
    OK(neardag_statistic(rt, "device_tasks", 0, &on_device) || neardag_destroy(rt));
    HOLDS((on_device > 0) == has_device);
    printf("passed on %d\n", ranks);
}
