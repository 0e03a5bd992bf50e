/* The empty stencil of `neardag bench`, through the C interface, on one worker: neardag-c PATTERN WIDTH STEPS RADIX.
 * As there, each task checks the stamps of its inputs. */
#include <neardag.h>
#include <stdlib.h>

struct stencil {
    uint64_t width, steps, *cells;
    neardag_data *handles;
};

struct stamps {
    uint64_t first_input, own;
};

static int body(const neardag_call *call) {
    const struct stamps *stamps = call->argument;
    size_t inputs = call->count - 1;
    for (size_t i = 0; i < inputs; i++)
        if (*(const uint64_t *)call->views[i].data != stamps->first_input + i) return 1;
    *(uint64_t *)call->views[inputs].data = stamps->own;
    return 0;
}

static int submit(neardag_scope *s, void *context) {
    const struct stencil g = *(struct stencil *)context;
    struct stamps stamps;
    neardag_access uses[4];
    neardag_task task = {.body = body, .accesses = uses, .argument = &stamps, .argument_bytes = sizeof stamps};
    for (uint64_t i = 0; i < 2 * g.width; i++) neardag_lend(s, &g.cells[16 * i], 16, &g.handles[i]);
    for (uint64_t step = 0; step < g.steps; step++) {
        const neardag_data *last = g.handles + step % 2 * g.width, *next = g.handles + (1 - step % 2) * g.width;
        for (uint64_t point = 0; point < g.width; point++) {
            uint64_t first = point - (point > 0), end = step == 0 ? first : point + 1 + (point + 1 < g.width);
            stamps = (struct stamps){step * g.width + first, (step + 1) * g.width + point};
            for (uint64_t from = first; from < end; from++) uses[from - first] = (neardag_access){last[from], NEARDAG_READ};
            uses[end - first] = (neardag_access){next[point], NEARDAG_WRITE};
            task.count = end - first + 1;
            neardag_submit(s, &task);
        }
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    uint64_t width = strtoull(argv[2], NULL, 10);
    struct stencil g = {width, strtoull(argv[3], NULL, 10), calloc(2 * width, 128), calloc(2 * width, sizeof(neardag_data))};
    neardag_runtime *rt;
    return neardag_create("workers=1", &rt) || neardag_run(rt, submit, &g) || neardag_destroy(rt) ||
           g.cells[16 * (g.steps % 2 * width)] != g.steps * width;
}
