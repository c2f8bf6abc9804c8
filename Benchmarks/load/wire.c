// One period of the feed as it is sent, over and over.
#include "load.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

/// This is overwritten with the number of the lap, so that ids never repeat.
#define LAP "@@LAP@@"

static Buffer wire;
/// Where each update starts, and where each LAP is.
static size_t *offsets, *marks, mark_count;
static size_t sent;

void make_wire(void (*publish)(Buffer *buffer, long update)) {
    offsets = allocate(feed.period, sizeof *offsets);
    for (long update = 0; update < feed.period; update++) {
        offsets[update] = wire.count;
        publish(&wire, update);
    }
    Buffer found = {0};
    for (char *mark = wire.bytes; (mark = memmem(mark, wire.bytes + wire.count - mark, LAP, strlen(LAP))); mark++)
        append(&found, &(size_t){mark - wire.bytes}, sizeof(size_t));
    marks = (size_t *)found.bytes;
    mark_count = found.count / sizeof *marks;
}

static void begin_lap(size_t lap) {
    char digits[sizeof LAP - 1];
    for (size_t place = sizeof digits; place-- > 0; lap /= 10) digits[place] = '0' + lap % 10;
    for (size_t index = 0; index < mark_count; index++) memcpy(wire.bytes + marks[index], digits, sizeof digits);
}

bool send_wire(int socket, long end) {
    size_t goal = end / feed.period * wire.count + offsets[end % feed.period];
    while (sent < goal) {
        size_t start = sent % wire.count, size = goal - sent;
        if (start == 0) begin_lap(sent / wire.count);
        if (size > wire.count - start) size = wire.count - start;
        ssize_t count = send(socket, wire.bytes + start, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && errno == EAGAIN) return false;
        if (count < 0) fail("cannot publish: %s", strerror(errno));
        sent += count;
    }
    return true;
}
