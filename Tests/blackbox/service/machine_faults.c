// Preloaded into the daemon: a resolver that hangs, fails or changes its mind, and a wall clock that jumps.
// No lookup leaves the process.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    while (strcmp(name, "hangs.invalid") == 0) pause();
    // This name has the numeric address in the file that $HOST_ADDRESS names.
    FILE *record = strcmp(name, "moves.invalid") == 0 ? fopen(getenv("HOST_ADDRESS"), "r") : NULL;
    if (!record) return EAI_NONAME;
    char address[64] = "";
    int count = fscanf(record, "%63s", address);
    fclose(record);
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST;
    int (*real)(const char *, const char *, const struct addrinfo *, struct addrinfo **) = dlsym(RTLD_NEXT, "getaddrinfo");
    return count == 1 ? real(address, service, &numeric, found) : EAI_NONAME;
}

// The clock is off by the modification time, in seconds, of the file that $CLOCK_OFFSET names.
int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    const char *path = getenv("CLOCK_OFFSET");
    struct stat file;
    if (clock == CLOCK_REALTIME && path && stat(path, &file) == 0) time->tv_sec += file.st_mtime;
    return result;
}
