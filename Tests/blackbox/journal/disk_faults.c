// Preloaded into the daemon: while $DISK_FAULTS holds a file "full", "stalled" or "unsynced", so is the journal's disk.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int is(const char *fault) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("DISK_FAULTS"), fault);
    return access(path, F_OK) == 0;
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    ssize_t (*real)(int, const void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pwrite64");
    if (gettid() == getpid()) return real(file, bytes, count, offset);
    while (is("stalled")) usleep(1000);
    if (!is("full")) return real(file, bytes, count, offset);
    errno = ENOSPC;
    return -1;
}

// The commit has been written, so it is reported as failed and may count all the same.
int fdatasync(int file) {
    int (*real)(int) = dlsym(RTLD_NEXT, "fdatasync");
    if (gettid() == getpid() || !is("unsynced")) return real(file);
    errno = EIO;
    return -1;
}
