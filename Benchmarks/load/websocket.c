// The server's side of one WebSocket, for all vendors.
#include "load.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum { TEXT = 0x81, BINARY = 0x82 };

Buffer answers;
static Buffer input;

int http_accept(int listener, Buffer *request) {
    int socket = accept(listener, NULL, NULL);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    do receive_into(socket, request);
    while (!strstr(request->bytes, "\r\n\r\n"));
    return socket;
}

int websocket_accept(int listener) {
    int socket = http_accept(listener, &input);
    char key[64];
    unsigned char digest[SHA_DIGEST_LENGTH], proof[32];
    snprintf(key, sizeof key, "%.24s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", after(input.bytes, "Sec-WebSocket-Key: "));
    EVP_EncodeBlock(proof, SHA1((unsigned char *)key, strlen(key), digest), sizeof digest);
    append_text(&answers,
                "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                "Sec-WebSocket-Accept: %s\r\n",
                proof);
    const char *offer = strstr(input.bytes, "Sec-WebSocket-Protocol: ");
    if (offer) append_text(&answers, "%.*s\r\n", (int)strcspn(offer, ",\r"), offer);
    append_text(&answers, "\r\n");
    input.count = 0;
    send_all(socket, &answers);
    return socket;
}

void append_frame(Buffer *buffer, bool is_text, const char *bytes, size_t count) {
    if (count > UINT16_MAX) fail("a message of %zu bytes is too long", count);
    uint8_t head[] = {is_text ? TEXT : BINARY, count < 126 ? count : 126, count >> 8, count};
    append(buffer, head, count < 126 ? 2 : 4);
    append(buffer, bytes, count);
}

void append_text_frame(Buffer *buffer, const char *format, ...) {
    static char text[UINT16_MAX + 1];
    va_list arguments;
    va_start(arguments, format);
    int count = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    append_frame(buffer, true, text, count);
}

/// Answers the masked frame at `bytes` if all of it is there, and returns its size.
static size_t take_frame(const uint8_t *bytes, size_t count, const Vendor *vendor) {
    if (count < 2) return 0;
    size_t size = bytes[1] & 127, size_bytes = size == 127 ? 8 : size == 126 ? 2 : 0, head = 2 + size_bytes + 4;
    if (count < head) return 0;
    if (size_bytes) size = 0;
    for (size_t index = 0; index < size_bytes; index++) size = size << 8 | bytes[2 + index];
    if (count < head + size) return 0;
    char *message = allocate(size + 1, 1);
    for (size_t index = 0; index < size; index++) message[index] = bytes[head + index] ^ bytes[head - 4 + index % 4];
    if ((bytes[0] == TEXT || bytes[0] == BINARY) && size > 0) vendor->answer(message, size, bytes[0] == TEXT);
    free(message);
    return head + size;
}

void websocket_serve(int socket, const Vendor *vendor) {
    receive_into(socket, &input);
    size_t used = 0;
    for (size_t size; (size = take_frame((uint8_t *)input.bytes + used, input.count - used, vendor));) used += size;
    drop_first(&input, used);
    send_all(socket, &answers);
}
