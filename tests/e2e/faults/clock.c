/* Preloaded to set one process's wall clock off by CLOCK_OFF_SECONDS. libfaketime would also move the deadlines of
 * librdkafka's waits, which the kernel then judges by the true clock. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = (int)syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) {
        time->tv_sec += atol(getenv("CLOCK_OFF_SECONDS"));
    }
    return result;
}
