// Just enough of Ably for one connection: it attaches channels and acknowledges messages.
#include "load.h"

#include <stdlib.h>
#include <string.h>

enum { ACK = 1, CONNECTED = 4, ATTACH = 10, ATTACHED = 11, MESSAGE_ACTION = 15, ALL_MODES = 15 << 16 };

void ably_publish(Buffer *buffer, long update) {
    Text frame = sent_for(update);
    append_frame(buffer, true, frame.bytes, frame.count);
}

/// The contents of the string that follows `key`, still escaped.
static Text string_after(const char *frame, const char *key) {
    const char *start = after(frame, key), *end = start;
    while (*end && *end != '"') end += *end == '\\' && end[1] ? 2 : 1;
    return (Text){start, end - start};
}

static void answer(char *frame, size_t count, bool is_text) {
    (void)count, (void)is_text;
    long action = atol(after(frame, "\"action\":"));
    if (action == ATTACH) {
        Text channel = string_after(frame, "\"channel\":\"");
        append_text_frame(&answers, "{\"action\":%d,\"channel\":\"%.*s\",\"flags\":%d,\"channelSerial\":\"e1@0\"}",
                          ATTACHED, (int)channel.count, channel.bytes, ALL_MODES);
    } else if (action == MESSAGE_ACTION) {
        Text data = string_after(frame, "\"data\":\"");
        note_arrival(data.bytes, data.count);
        long serial = atol(after(frame, "\"msgSerial\":"));
        append_text_frame(&answers,
                          "{\"action\":%d,\"msgSerial\":%ld,\"count\":1,"
                          "\"res\":[{\"serials\":[\"01800000000000-000@e7dXq1ZkwBq0Ab%08ld:000\"]}]}",
                          ACK, serial, serial);
    }
}

static int accept_connection(int listener) {
    int socket = websocket_accept(listener);
    // No heartbeat is due within a run, and the rate is beyond reach.
    append_text_frame(&answers,
                      "{\"action\":%d,\"connectionId\":\"Lm3vTq8RwZ\",\"connectionDetails\":{\"connectionKey\":\"key\","
                      "\"maxMessageSize\":65536,\"maxFrameSize\":524288,\"maxInboundRate\":1000000,"
                      "\"connectionStateTtl\":120000,\"maxIdleInterval\":600000}}",
                      CONNECTED);
    send_all(socket, &answers);
    return socket;
}

const Vendor ably = {accept_connection, answer};
