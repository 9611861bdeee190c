// leak HEAD_START_MIB MIB_PER_SECOND: takes the head start at once, waits for /shared/go, and then leaks at that rate.
// It ignores SIGTERM, and keeps the rate that it reached in /shared/rate.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

// It never takes more, whatever limit it runs under.
enum { MOST_MIB = 1200 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void take_mebibyte(void) {
    mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int head_start = atoi(arguments[1]), rate = atoi(arguments[2]);
    signal(SIGTERM, SIG_IGN);
    for (int taken = 0; taken < head_start && taken < MOST_MIB; taken++) take_mebibyte();
    int report = open("/shared/rate", O_WRONLY | O_CREAT, 0644);
    while (access("/shared/go", F_OK) != 0) usleep(10000);

    double began = now();
    for (int taken = 1; head_start + taken <= MOST_MIB; taken++) {
        double early = began + (double)taken / rate - now();
        if (early > 0) usleep(early * 1e6);
        take_mebibyte();
        char text[16];
        if (pwrite(report, text, snprintf(text, sizeof text, "%8.0f", taken / (now() - began)), 0) < 0) return 3;
    }
    pause();
}
