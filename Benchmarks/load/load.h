// The load generator: one thread that publishes a feed to the program in the middle and plays all its readers.
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

// MARK: io.c

#define STARTS_WITH(bytes, count, text) ((count) >= strlen(text) && !memcmp(bytes, text, strlen(text)))

typedef struct {
    char *bytes;
    size_t count, capacity;
} Buffer;

typedef struct {
    const char *bytes;
    size_t count;
} Text;

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate(size_t count, size_t size);
void append(Buffer *buffer, const void *bytes, size_t count);
void append_text(Buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
/// What follows the first `key` in `text`, which must have one.
const char *after(const char *text, const char *key);
double seconds_now(void);
/// `address` is the path of a Unix socket, or a port on loopback.
int connect_to(const char *address);
/// Writes the whole buffer and empties it.
void send_all(int socket, Buffer *buffer);
/// Appends what the socket has.
void receive_into(int socket, Buffer *buffer);
void drop_first(Buffer *buffer, size_t count);

// MARK: feed.c

/// What is published and what must come of it. bench/feed.py writes it, and describes the parts.
/// Update number n is of item n % items. The feed repeats after `period` updates, which is more than any window.
typedef struct {
    long items, period, views, ready_count;
    /// Whether the reader sends the updates itself, as requests, and gets replies.
    bool is_requests;
    /// Whether the peers get a channel for each item, rather than one for all.
    bool has_channel_per_item;
    Text ready, table;
    Text *subscriptions, *snapshots, *sent;
} Feed;

extern Feed feed;

void read_feed(const char *path);
Text sent_for(long update);
bool is_line_of(long update, long view, const char *bytes, size_t count);
/// Checks that the vendor has got the next message that the reader sent.
void note_arrival(const char *bytes, size_t count);
/// The first request whose message has yet to reach the vendor; LONG_MAX if none has to.
long next_arrival(void);

// MARK: protocols.c

typedef struct {
    /// A LINE is a message if it is the one that is due. Only otherwise is it worth a closer look.
    enum { INCOMPLETE, OTHER, ACKNOWLEDGEMENT, MESSAGE, LINE } kind;
    size_t size;
    const char *payload;
    size_t payload_size;
} Frame;

/// The server that rtproxyd connects to.
typedef struct {
    /// Takes the daemon's connection and opens its session.
    int (*accept)(int listener);
    /// Gets each WebSocket message, with a zero after it.
    void (*answer)(char *message, size_t count, bool is_text);
} Vendor;

typedef struct {
    const char *name;
    /// What a publisher says first.
    void (*greet)(Buffer *buffer);
    /// Returns how many acknowledgements will come.
    long (*subscribe)(Buffer *buffer, long view, const long *items, long count);
    /// Null if the program in the middle plays the feed by itself.
    void (*publish)(Buffer *buffer, long update);
    Frame (*parse)(const char *bytes, size_t count);
    const Vendor *vendor;
} Protocol;

const Protocol *protocol_named(const char *name);

// MARK: browser.c

typedef struct Browser Browser;

/// Has the readers come in at that URL on loopback: `ws`, `wss`, or `http` for Server-Sent Events.
void browse(const char *url);
bool is_browsing(void);
bool is_event_stream(void);
/// Connects, sends the subscription and empties it. For Server-Sent Events that is a query.
Browser *browser_open(Buffer *subscription);
int browser_socket(const Browser *browser);
/// Reads what has come, less the heads of frames and chunks, which may leave nothing. Returns -1 at the end.
ssize_t browser_receive(Browser *browser, char *bytes, size_t room);
Frame parse_event(const char *bytes, size_t count);

// MARK: websocket.c

/// What the vendor has to say. `websocket_serve` sends it.
extern Buffer answers;

/// Takes a connection and reads the head of its HTTP request.
int http_accept(int listener, Buffer *request);
int websocket_accept(int listener);
void append_frame(Buffer *buffer, bool is_text, const char *bytes, size_t count);
void append_text_frame(Buffer *buffer, const char *format, ...) __attribute__((format(printf, 2, 3)));
/// Waits for input, and has the vendor answer each whole message in it.
void websocket_serve(int socket, const Vendor *vendor);

// MARK: tlcp.c, ably.c, databridges.c

extern const Vendor tlcp, ably, databridges;

void tlcp_publish(Buffer *buffer, long update);
long tlcp_open_subscriptions(void);
void ably_publish(Buffer *buffer, long update);
void databridges_publish(Buffer *buffer, long update);

// MARK: wire.c

/// Makes one period of the feed as it is sent, so that no encoding is timed.
void make_wire(void (*publish)(Buffer *buffer, long update));
/// Sends the updates before number `end`. Returns false if the socket has no room for them all.
bool send_wire(int socket, long end);
