/* Preloaded into one process, to give it faults that the machine itself must be spared.
 *
 * Its wall clock is off by the length of the link $FAULTS/ahead, in hours, less that of $FAULTS/behind.
 * statvfs does not return while $FAULTS/hang exists. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long link_length(const char *name) {
    char path[4096], target[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("FAULTS"), name);
    long length = readlink(path, target, sizeof target);
    return length < 0 ? 0 : length;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int (*real)(clockid_t, struct timespec *) = dlsym(RTLD_NEXT, "clock_gettime");
    int outcome = real(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += 3600 * (link_length("ahead") - link_length("behind"));
    return outcome;
}

int statvfs(const char *path, void *answer) {
    int (*real)(const char *, void *) = dlsym(RTLD_NEXT, "statvfs");
    while (link_length("hang")) usleep(10000);
    return real(path, answer);
}
