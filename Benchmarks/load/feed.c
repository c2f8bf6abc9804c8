// Reads the feed's file, and tells whether what arrives is what is due.
#include "load.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/// In an expected line, this stands for a value that only the daemon knows, such as a time.
enum { ANY = 1 };

Feed feed;

static Text unread, *arrivals;
static long arrived;
/// The expected lines, cut at each ANY. Line n has the pieces from `first_piece[n]` up to those of the next.
static Text *pieces;
static long *first_piece;

static Text next_text(void) {
    const char *end = memchr(unread.bytes, 0, unread.count);
    if (!end) fail("the feed's file ends too soon");
    Text text = {unread.bytes, end - unread.bytes};
    unread = (Text){end + 1, unread.count - text.count - 1};
    return text;
}

static long next_number(void) { return atol(next_text().bytes); }

static Text *next_texts(long count) {
    Text *texts = allocate(count, sizeof *texts);
    for (long index = 0; index < count; index++) texts[index] = next_text();
    return texts;
}

static void read_lines(long count) {
    Buffer all = {0};
    first_piece = allocate(count + 1, sizeof *first_piece);
    for (long line = 0; line < count; line++) {
        const char *start = next_text().bytes, *end;
        do {
            end = strchrnul(start, ANY);
            append(&all, &(Text){start, end - start}, sizeof(Text));
            start = end + 1;
        } while (*end);
        first_piece[line + 1] = all.count / sizeof(Text);
    }
    pieces = (Text *)all.bytes;
}

void read_feed(const char *path) {
    int file = open(path, O_RDONLY);
    unread.count = lseek(file, 0, SEEK_END);
    unread.bytes = mmap(NULL, unread.count, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    if (unread.bytes == MAP_FAILED) fail("cannot read %s", path);
    close(file);
    feed.items = next_number();
    feed.period = next_number();
    feed.views = next_number();
    feed.ready_count = next_number();
    feed.is_requests = next_number();
    bool has_arrivals = next_number();
    feed.ready = next_text();
    feed.table = next_text();
    feed.subscriptions = next_texts(feed.views);
    feed.snapshots = next_texts(feed.items);
    feed.sent = next_texts(feed.period);
    if (has_arrivals) arrivals = next_texts(feed.period);
    read_lines(feed.views * feed.period);
}

Text sent_for(long update) { return feed.sent[update % feed.period]; }

bool is_line_of(long update, long view, const char *bytes, size_t count) {
    long line = view * feed.period + update % feed.period;
    const char *end = bytes + count;
    for (const Text *piece = pieces + first_piece[line], *last = pieces + first_piece[line + 1] - 1;; piece++) {
        if ((size_t)(end - bytes) < piece->count || memcmp(bytes, piece->bytes, piece->count)) return false;
        bytes += piece->count;
        if (piece == last) return bytes == end;
        // The unknown value ends at the first byte that could begin the next piece.
        if (!(bytes = memchr(bytes, piece[1].bytes[0], end - bytes))) return false;
    }
}

void note_arrival(const char *bytes, size_t count) {
    const Text *due = arrivals ? &arrivals[arrived % feed.period] : NULL;
    if (!due || count != due->count || memcmp(bytes, due->bytes, count))
        fail("the vendor expected message %ld and got: %.*s", arrived, (int)count, bytes);
    arrived++;
}

long next_arrival(void) { return arrivals ? arrived : LONG_MAX; }
