/* Preloaded to set one process's wall clock off by CLOCK_OFF_SECONDS, and to run it CLOCK_SPEED times as fast from
 * CLOCK_FROM_SECONDS on. libfaketime would also move the deadlines of librdkafka's waits, which the kernel then judges
 * by the true clock. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) {
        long long from = atoll(getenv("CLOCK_FROM_SECONDS"));
        long long passed = ((time->tv_sec - from) * 1000000000LL + time->tv_nsec) * atoll(getenv("CLOCK_SPEED"));
        time->tv_sec = from + atoll(getenv("CLOCK_OFF_SECONDS")) + passed / 1000000000LL;
        time->tv_nsec = passed % 1000000000LL;
    }
    return result;
}
