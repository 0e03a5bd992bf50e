// Adopts neardag for one loop: scales a vector in parts, and sums it.
//   cc first.c $(pkg-config --cflags --libs neardag)
#include <neardag.h>
#include <stdio.h>

enum { PARTS = 8, PART = 1000, LENGTH = PARTS * PART };

struct problem {
    double *x, sum;
};

static int scale(const neardag_call *call) {
    double *x = call->views[0].data, *sum = call->views[1].data;
    const double *factor = call->argument;
    for (size_t i = 0; i < call->views[0].bytes / sizeof *x; i++) *sum += x[i] *= *factor;
    return 0;
}

static void add(void *into, const void *from, size_t bytes, void *context) {
    (void)bytes, (void)context;
    *(double *)into += *(const double *)from;
}

// A call that fails also fails the scope, so there is nothing to check here.
static int submit(neardag_scope *s, void *context) {
    struct problem *p = context;
    neardag_data x, parts[PARTS], total, sum;
    neardag_lend(s, p->x, LENGTH * sizeof *p->x, &x);
    neardag_split(s, x, PART * sizeof *p->x, parts, PARTS);
    neardag_lend(s, &p->sum, sizeof p->sum, &total);
    neardag_reduction(s, total, NULL, add, NULL, &sum);
    for (int k = 0; k < PARTS; k++) {
        double factor = k;
        neardag_access uses[] = {{parts[k], NEARDAG_WRITE}, {sum, NEARDAG_REDUCE}};
        neardag_submit(s, &(neardag_task){.body = scale, .accesses = uses, .count = 2, .name = "scale",
                                          .argument = &factor, .argument_bytes = sizeof factor});
    }
    return 0;
}

int main(void) {
    neardag_runtime *rt;
    void *memory;
    if (neardag_create(NULL, &rt) || neardag_allocate(rt, LENGTH * sizeof(double), NULL, &memory)) goto failed;
    struct problem p = {memory, 0};
    double plain = 0;
    for (int i = 0; i < LENGTH; i++) plain += (p.x[i] = i) * (i / PART);
    if (neardag_run(rt, submit, &p) || neardag_free(memory) || neardag_destroy(rt)) goto failed;
    printf("the sum is %.0f, and should be %.0f\n", p.sum, plain);
    return p.sum != plain;
failed:
    fprintf(stderr, "%s\n", neardag_message());
    return 1;
}
