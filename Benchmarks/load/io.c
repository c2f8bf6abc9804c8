#include "load.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    exit(1);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) fail("out of memory");
    return memory;
}

void append(Buffer *buffer, const void *bytes, size_t count) {
    if (buffer->count + count >= buffer->capacity) {
        buffer->capacity = 2 * (buffer->count + count) + 1;
        buffer->bytes = realloc(buffer->bytes, buffer->capacity);
        if (!buffer->bytes) fail("out of memory");
    }
    memcpy(buffer->bytes + buffer->count, bytes, count);
    buffer->count += count;
    buffer->bytes[buffer->count] = 0;
}

void append_text(Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int count = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (count < 0) fail("out of memory");
    append(buffer, text, count);
    free(text);
}

const char *after(const char *text, const char *key) {
    const char *found = strstr(text, key);
    if (!found) fail("a request lacks %s: %.200s", key, text);
    return found + strlen(key);
}

void drop_first(Buffer *buffer, size_t count) {
    buffer->count -= count;
    memmove(buffer->bytes, buffer->bytes + count, buffer->count + 1);
}

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int connect_to(const char *address) {
    int result, descriptor;
    if (address[0] == '/') {
        struct sockaddr_un local = {.sun_family = AF_UNIX};
        snprintf(local.sun_path, sizeof local.sun_path, "%s", address);
        descriptor = socket(AF_UNIX, SOCK_STREAM, 0);
        result = connect(descriptor, (struct sockaddr *)&local, sizeof local);
    } else {
        struct sockaddr_in loopback = {
            .sin_family = AF_INET, .sin_port = htons(atoi(address)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
        descriptor = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        result = connect(descriptor, (struct sockaddr *)&loopback, sizeof loopback);
    }
    if (result < 0) fail("cannot connect to %s: %s", address, strerror(errno));
    return descriptor;
}

void send_all(int socket, Buffer *buffer) {
    for (size_t sent = 0; sent < buffer->count;) {
        ssize_t count = send(socket, buffer->bytes + sent, buffer->count - sent, MSG_NOSIGNAL);
        if (count < 0) fail("cannot send: %s", strerror(errno));
        sent += count;
    }
    buffer->count = 0;
}

void receive_into(int socket, Buffer *buffer) {
    char bytes[65536];
    ssize_t count = recv(socket, bytes, sizeof bytes, 0);
    if (count <= 0) fail("the publisher's connection was closed");
    append(buffer, bytes, count);
}
