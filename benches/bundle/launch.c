/* Starts one of a bundle's programs with the bundle's own loader and libraries.
 *
 * This is linked statically, and each name in bin/ is a link to it: bin/NAME starts libexec/NAME.
 * With BUNDLE_LIBC=host it leaves the loader and the C and C++ libraries to the host. */
#define _GNU_SOURCE
#include <err.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CANNOT_START = 127 };

static char *joined(const char *first, const char *second, const char *third) {
    char *text;
    if (asprintf(&text, "%s%s%s", first, second, third) < 0) errx(CANNOT_START, "out of memory");
    return text;
}

int main(int count, char **words) {
    char *self = realpath("/proc/self/exe", NULL);
    if (!self) err(CANNOT_START, "the bundle needs /proc, to find itself through /proc/self/exe");
    char *bundle = dirname(dirname(self));
    if (strpbrk(bundle, ":;$")) errx(CANNOT_START, "no loader can search %s; move the bundle to a path without : ; or $", bundle);
    char *slash = strrchr(words[0], '/');
    char *program = joined(bundle, "/libexec/", slash ? slash + 1 : words[0]);

    /* The host's own folders come last, for its OpenCL driver and its OpenBLAS. */
    const char *inherited = getenv("LD_LIBRARY_PATH");
    char *libraries = joined(bundle, "/lib", inherited && *inherited ? joined(":", inherited, "") : "");
    /* The host's plugins may be those of another hwloc. */
    setenv("HWLOC_PLUGINS_PATH", "", 1);

    const char *libc = getenv("BUNDLE_LIBC");
    if (libc && !strcmp(libc, "host")) {
        setenv("LD_LIBRARY_PATH", libraries, 1);
        execv(program, words);
        err(CANNOT_START, "cannot start %s with the host's loader", program);
    }

    char *loader = joined(bundle, "/lib/base/ld-linux-x86-64.so.2", "");
    char *before[] = {loader, "--library-path", joined(bundle, "/lib/base:", libraries), "--argv0", words[0], program};
    char **all = calloc(sizeof before / sizeof *before + count, sizeof *all);
    if (!all) errx(CANNOT_START, "out of memory");
    memcpy(mempcpy(all, before, sizeof before), words + 1, (count - 1) * sizeof *words);
    execv(loader, all);
    err(CANNOT_START, "cannot start %s", loader);
}
