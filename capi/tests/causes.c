// Messages that must name their cause in the program's own words. Its argument is an empty folder.
#include <unistd.h>

#include "checks.h"

#define SAYS(words) HOLDS(strstr(neardag_message(), words) && !strstr(neardag_message(), ".rs"))

static neardag_runtime *rt;
static double values[4];
static _Atomic int submitted;

static int nothing(const neardag_call *call) { return call == NULL; }

static int until_submitted(const neardag_call *call) {
    while (!submitted) usleep(1000);
    return nothing(call);
}

static int until_reported(const neardag_call *call) {
    const char *warnings = "";
    for (int naps = 0; naps < 6000 && !strstr(warnings, "running: task \"producer\""); naps++) {
        usleep(10000);
        neardag_warnings(rt, &warnings);
    }
    return nothing(call);
}

static int stall(neardag_scope *s, void *consumer) {
    neardag_access write = {.mode = NEARDAG_WRITE};
    neardag_scratch(s, 8, &write.data);
    neardag_submit(s, &(neardag_task){.body = until_submitted, .accesses = &write, .count = 1});
    neardag_submit(s, &(neardag_task){.body = until_reported, .accesses = &write, .count = 1, .name = "producer"});
    neardag_submit(s, &(neardag_task){.body = nothing, .accesses = &write, .count = 1, .name = consumer});
    submitted = 1;
    return 0;
}

static int own_rank(uint64_t key, void *rank) { return (int)key * 0 + *(int *)rank; }
static size_t two_doubles(uint64_t key, void *unused) { return key && unused ? 16 : 0; }

static int lend_too_much(neardag_scope *s, void *rank) {
    neardag_collection all;
    neardag_data x;
    neardag_collect(s, "x", own_rank, two_doubles, rank, &all);
    neardag_get(s, all, 5, &x);
    return neardag_lend_shared(s, x, values, sizeof values);
}

// Reads one half of `values` while a task that writes the first half has only been recorded.
static int read_while_recording(neardag_scope *s, void *half) {
    neardag_data whole, halves[2];
    neardag_recording step;
    double copy[2];
    neardag_lend(s, values, sizeof values, &whole);
    neardag_split(s, whole, sizeof copy, halves, 2);
    neardag_record_begin(s);
    neardag_submit(s, &(neardag_task){.body = nothing, .accesses = &(neardag_access){halves[0], NEARDAG_WRITE}, .count = 1});
    neardag_copy(s, halves[*(int *)half], copy, sizeof copy);
    return neardag_record_end(s, &step);
}

int main(int count, char **arguments) {
    const char *warnings;
    int rank, size;
    HOLDS(count == 2 && !neardag_create("stall_after=0.1", &rt) && !neardag_world(rt, &rank, &size));
    HOLDS(!(size > 1 ? neardag_run_shared : neardag_run)(rt, stall, "consumer") && !neardag_warnings(rt, &warnings));
    SAYS("running: task \"producer\" (submitted at ");
    SAYS("); waiting for earlier tasks: task \"consumer\" (submitted at ");
    HOLDS(neardag_run_shared(rt, lend_too_much, &rank) == NEARDAG_MISUSE || size > 1);
    SAYS("neardag_lend_shared: 32 bytes are lent, but x[5] has 16 bytes");
    HOLDS(neardag_run(rt, read_while_recording, &(int){1}) == NEARDAG_OK);
    HOLDS(neardag_run(rt, read_while_recording, &(int){0}) == NEARDAG_MISUSE);
    SAYS("neardag_copy: a task of the open recording writes this datum");
    HOLDS(!neardag_destroy(rt));
    if (size > 1) return 0;

    char options[1000];
    snprintf(options, sizeof options, "trace=%s/run.json", arguments[1]);
    HOLDS(!neardag_create(options, &rt) && !rmdir(arguments[1]) && neardag_destroy(rt) == NEARDAG_OTHER);
    SAYS("cannot write the trace");
}
