/* What the load programs share. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int must(int result, const char *what) {
    if (result < 0) perror(what), exit(1);
    return result;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}
