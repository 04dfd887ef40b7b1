// Preloaded, it moves a process's wall clock by the seconds in the file $CLOCK_ERROR, as they change.
// libfaketime breaks Python's sleep unless it moves the monotonic clocks too, which never jump.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static int (*true_clock)(clockid_t, struct timespec *);
static volatile int64_t *error;

__attribute__((constructor)) static void prepare(void) {
    int file = open(getenv("CLOCK_ERROR"), O_RDONLY);
    error = mmap(NULL, sizeof *error, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    true_clock = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!true_clock) prepare();
    int result = true_clock(clock, now);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += *error;
    return result;
}

time_t time(time_t *also) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return also ? *also = now.tv_sec : now.tv_sec;
}
