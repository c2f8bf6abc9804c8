// A reader that comes in over HTTP: by WebSocket, with or without TLS, or for Server-Sent Events.
#include "load.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { TEXT = 1, BINARY = 2, PING = 9, PONG = 10, LAST = 0x80, MASKED = 0x80 };

struct Browser {
    int socket;
    SSL *tls;
    enum { PLAIN, CHUNKS, FRAMES } framing;
    /// What has come of the head of a frame or a chunk. A ping is kept here whole.
    uint8_t head[128];
    size_t head_size, payload_left;
};

static char scheme[8], port[8], path[64];

void browse(const char *url) {
    if (sscanf(url, "%7[a-z]://127.0.0.1:%7[0-9]%63s", scheme, port, path) != 3) fail("a bad URL: %s", url);
}

bool is_browsing(void) { return *scheme; }

bool is_event_stream(void) { return !strcmp(scheme, "http"); }

// MARK: The connection

static SSL *start_tls(int socket) {
    static SSL_CTX *context;
    if (!context) {
        context = SSL_CTX_new(TLS_client_method());
        // Each program must encrypt in the same way.
        SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
        SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
    }
    SSL *tls = SSL_new(context);
    if (!SSL_set_fd(tls, socket) || SSL_connect(tls) != 1) fail("the TLS handshake failed");
    return tls;
}

static ssize_t read_raw(Browser *browser, char *bytes, size_t room) {
    return browser->tls ? SSL_read(browser->tls, bytes, room) : recv(browser->socket, bytes, room, 0);
}

static void send_raw(Browser *browser, Buffer *buffer) {
    if (!browser->tls) send_all(browser->socket, buffer);
    else if (SSL_write(browser->tls, buffer->bytes, buffer->count) <= 0) fail("cannot send over TLS");
    buffer->count = 0;
}

static void send_frame(Browser *browser, int opcode, const void *bytes, size_t count) {
    static Buffer frame;
    const uint8_t mask[] = {0x37, 0xfa, 0x21, 0x3d};
    append_frame(&frame, true, bytes, count);
    // A client's frame has a mask between its head and its payload.
    frame.count -= count;
    frame.bytes[0] = LAST | opcode, frame.bytes[1] |= MASKED;
    append(&frame, mask, sizeof mask);
    append(&frame, bytes, count);
    for (size_t index = 0; index < count; index++) frame.bytes[frame.count - count + index] ^= mask[index % 4];
    send_raw(browser, &frame);
}

/// Byte by byte, since whatever follows must stay in the socket, for epoll to report it.
static void read_head(Browser *browser, Buffer *head, const char *status) {
    for (char byte; head->count < 4 || strcmp(head->bytes + head->count - 4, "\r\n\r\n"); append(head, &byte, 1))
        if (read_raw(browser, &byte, 1) != 1) fail("the connection was closed before an HTTP reply");
    if (!STARTS_WITH(head->bytes, head->count, status)) fail("expected %s and got: %s", status, head->bytes);
}

Browser *browser_open(Buffer *subscription) {
    Browser *browser = allocate(1, sizeof *browser);
    browser->socket = connect_to(port);
    if (!strcmp(scheme, "wss")) browser->tls = start_tls(browser->socket);
    Buffer head = {0};
    append_text(&head, "GET %s", path);
    if (is_event_stream()) append_text(&head, "?%.*s", (int)strcspn(subscription->bytes, "\n"), subscription->bytes);
    append_text(&head, " HTTP/1.1\r\nHost: 127.0.0.1:%s\r\n", port);
    if (getenv("TOKEN")) append_text(&head, "Authorization: Bearer %s\r\n", getenv("TOKEN"));
    if (!is_event_stream())
        append_text(&head, "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                           "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n");
    append_text(&head, "\r\n");
    send_raw(browser, &head);
    read_head(browser, &head, is_event_stream() ? "HTTP/1.1 200" : "HTTP/1.1 101");
    browser->framing = !is_event_stream() ? FRAMES : strcasestr(head.bytes, "encoding: chunked") ? CHUNKS : PLAIN;
    if (browser->framing == FRAMES) send_frame(browser, TEXT, subscription->bytes, subscription->count);
    subscription->count = 0;
    free(head.bytes);
    return browser;
}

int browser_socket(const Browser *browser) { return browser->socket; }

// MARK: Taking off the framing

/// Returns whether the head is whole.
static bool take_frame_head(Browser *browser) {
    const uint8_t *head = browser->head;
    if (browser->head_size < 2) return false;
    size_t opcode = head[0] & 15, size = head[1], size_bytes = size == 127 ? 8 : size == 126 ? 2 : 0;
    if (size & MASKED || (opcode > BINARY && opcode != PING)) fail("an unexpected frame: %02x %02x", head[0], head[1]);
    if (browser->head_size < 2 + (opcode == PING ? size : size_bytes)) return false;
    if (size_bytes) size = 0;
    for (size_t index = 0; index < size_bytes; index++) size = size << 8 | head[2 + index];
    if (opcode == PING) send_frame(browser, PONG, head + 2, size);
    else browser->payload_left = size;
    return true;
}

/// The line break after a chunk counts as the head of an empty one.
static bool take_chunk_head(Browser *browser) {
    if (browser->head[browser->head_size - 1] != '\n') return false;
    browser->head[browser->head_size - 1] = 0;
    browser->payload_left = strtoul((char *)browser->head, NULL, 16);
    return true;
}

ssize_t browser_receive(Browser *browser, char *bytes, size_t room) {
    ssize_t count = read_raw(browser, bytes, room);
    if (count <= 0) return -1;
    if (browser->framing == PLAIN) return count;
    char *kept = bytes;
    for (const char *next = bytes, *end = bytes + count; next < end;) {
        size_t size = (size_t)(end - next) < browser->payload_left ? (size_t)(end - next) : browser->payload_left;
        memmove(kept, next, size);
        kept += size, next += size, browser->payload_left -= size;
        if (next == end) break;
        if (browser->head_size == sizeof browser->head) fail("an overlong head of a frame or a chunk");
        browser->head[browser->head_size++] = *next++;
        if (browser->framing == FRAMES ? take_frame_head(browser) : take_chunk_head(browser)) browser->head_size = 0;
    }
    return kept - bytes;
}

Frame parse_event(const char *bytes, size_t count) {
    const char *end = memchr(bytes, '\n', count);
    if (!end) return (Frame){.kind = INCOMPLETE};
    if (!STARTS_WITH(bytes, (size_t)(end - bytes), "data:")) return (Frame){.kind = OTHER, .size = end + 1 - bytes};
    const char *data = bytes + strlen("data:") + (bytes[strlen("data:")] == ' ');
    return (Frame){LINE, end + 1 - bytes, data, end - data};
}
