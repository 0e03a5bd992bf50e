// What the tests in C share.
#include <neardag.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOLDS(...) ((__VA_ARGS__) ? (void)0 : (printf("%s:%d: %s\n", __FILE__, __LINE__, neardag_message()), exit(1)))
#define OK(...) HOLDS((__VA_ARGS__) == NEARDAG_OK)
#define GIVES(call, status, words) HOLDS((call) == (status) && strstr(neardag_message(), words))
#define USES(...) .accesses = (neardag_access[]){__VA_ARGS__}, .count = sizeof((neardag_access[]){__VA_ARGS__}) / sizeof(neardag_access)
#define TASK(...) (&(neardag_task){__VA_ARGS__})
#define SUBMIT(s, ...) neardag_submit(s, TASK(__VA_ARGS__))
#define WITH(value) .argument = &(value), .argument_bytes = sizeof(value)

// Whether `calls` on a new scope `s` of the runtime `rt` are refused with these words.
#define REFUSES(words, ...)                                 \
    do {                                                    \
        neardag_scope *s;                                   \
        OK(neardag_begin(rt, &s));                          \
        __VA_ARGS__;                                        \
        GIVES(neardag_end(s), NEARDAG_MISUSE, words);       \
    } while (0)
