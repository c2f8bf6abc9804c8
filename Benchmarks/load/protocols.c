// Each program's client protocol, in its cheapest form: pipelined, with no acknowledgements that can be declined.
#include "load.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/// In a subscription, this stands for the names of the reader's items.
#define ITEMS "@@ITEMS@@"

static const Frame incomplete = {.kind = INCOMPLETE};

static long channel_count(long items) { return feed.has_channel_per_item ? items : 1; }

static const char *channel_of(long item) {
    static char name[32];
    if (!feed.has_channel_per_item) return "q";
    snprintf(name, sizeof name, "item%ld", item);
    return name;
}

static size_t line_size(long update) { return sent_for(update).count; }

static void append_line(Buffer *buffer, long update) { append(buffer, sent_for(update).bytes, line_size(update)); }

static void say_nothing(Buffer *buffer) { (void)buffer; }

// MARK: rtproxyd and the copy loop

static long rtproxy_subscribe(Buffer *buffer, long view, const long *items, long count) {
    const long most_per_request = 10000;
    const char *request = feed.subscriptions[view].bytes, *mark = strstr(request, ITEMS);
    if (!mark) append_text(buffer, "%s\n", request);
    for (long first = 0; mark && first < count; first += most_per_request) {
        append(buffer, request, mark - request);
        for (long index = first; index < count && index < first + most_per_request; index++)
            append_text(buffer, "%sitem%ld", index > first ? "\",\"" : "", items[index]);
        append_text(buffer, "%s\n", mark + strlen(ITEMS));
    }
    return mark ? feed.ready_count * count : feed.ready_count;
}

static Frame parse_line(const char *bytes, size_t count) {
    const char *end = memchr(bytes, '\n', count);
    return end ? (Frame){LINE, end + 1 - bytes, bytes, end - bytes} : incomplete;
}

static void copy_greet(Buffer *buffer) { append_text(buffer, "P"); }

static long copy_subscribe(Buffer *buffer, long view, const long *items, long count) {
    (void)view, (void)items, (void)count;
    append_text(buffer, "R");
    return 1;
}

static void copy_publish(Buffer *buffer, long update) {
    append_line(buffer, update);
    append_text(buffer, "\n");
}

// MARK: Redis

static void redis_greet(Buffer *buffer) { append_text(buffer, "CLIENT REPLY OFF\r\n"); }

static long redis_subscribe(Buffer *buffer, long view, const long *items, long count) {
    (void)view;
    for (long index = 0; index < channel_count(count); index++)
        append_text(buffer, "SUBSCRIBE %s\r\n", channel_of(items[index]));
    return channel_count(count);
}

static void redis_publish(Buffer *buffer, long update) {
    const char *channel = channel_of(update % feed.items);
    append_text(buffer, "*3\r\n$7\r\nPUBLISH\r\n$%zu\r\n%s\r\n$%zu\r\n", strlen(channel), channel, line_size(update));
    append_line(buffer, update);
    append_text(buffer, "\r\n");
}

static void redis_add(Buffer *buffer, long update) {
    append_text(buffer, "*5\r\n$4\r\nXADD\r\n$1\r\nq\r\n$1\r\n*\r\n$1\r\ne\r\n$%zu\r\n", line_size(update));
    append_line(buffer, update);
    append_text(buffer, "\r\n");
}

/// An array of three: the kind, the channel, and a payload or a count of subscriptions.
static Frame redis_parse(const char *bytes, size_t count) {
    size_t position = strlen("*3\r\n"), size = 0;
    for (int element = 0; element < 3; element++) {
        if (position >= count) return incomplete;
        char type = bytes[position++];
        for (size = 0; position < count && bytes[position] != '\r'; position++)
            size = size * 10 + bytes[position] - '0';
        position += type == '$' ? size + 4 : 2;
        if (position > count) return incomplete;
        if (type == ':') return (Frame){.kind = ACKNOWLEDGEMENT, .size = position};
    }
    return (Frame){MESSAGE, position, bytes + position - size - 2, size};
}

/// Stores each item as a hash.
static long hash_store(Buffer *buffer, long view, const long *items, long count) {
    (void)view;
    for (long index = 0; index < count; index++) append_text(buffer, "%s", feed.snapshots[items[index]].bytes);
    return count;
}

/// The number of fields stored, or an array of strings, which is checked as a whole.
static Frame hash_parse(const char *bytes, size_t count) {
    const char *end = memchr(bytes, '\n', count);
    if (!end) return incomplete;
    size_t size = end + 1 - bytes;
    for (long left = *bytes == '*' ? atol(bytes + 1) : 0; left > 0; left--) {
        if (!(end = memchr(bytes + size, '\n', count - size))) return incomplete;
        size = end + 1 - bytes + atol(bytes + size + 1) + 2;
        if (size > count) return incomplete;
    }
    return (Frame){*bytes == ':' ? ACKNOWLEDGEMENT : MESSAGE, size, bytes, size};
}

// MARK: NATS

static void nats_greet(Buffer *buffer) { append_text(buffer, "CONNECT {\"verbose\":false,\"pedantic\":false}\r\n"); }

static long nats_subscribe(Buffer *buffer, long view, const long *items, long count) {
    (void)view;
    nats_greet(buffer);
    for (long index = 0; index < channel_count(count); index++)
        append_text(buffer, "SUB %s %ld\r\n", channel_of(items[index]), index);
    append_text(buffer, "PING\r\n");
    return 1;
}

static void nats_publish(Buffer *buffer, long update) {
    append_text(buffer, "PUB %s %zu\r\n", channel_of(update % feed.items), line_size(update));
    append_line(buffer, update);
    append_text(buffer, "\r\n");
}

static Frame nats_parse(const char *bytes, size_t count) {
    const char *end = memchr(bytes, '\n', count);
    if (!end) return incomplete;
    size_t head = end + 1 - bytes;
    if (!STARTS_WITH(bytes, head, "MSG "))
        return (Frame){.kind = STARTS_WITH(bytes, head, "PONG") ? ACKNOWLEDGEMENT : OTHER, .size = head};
    size_t size = atol(memrchr(bytes, ' ', head));
    return head + size + 2 > count ? incomplete : (Frame){MESSAGE, head + size + 2, bytes + head, size};
}

// MARK: MQTT 3.1.1, at QoS 0

enum { MQTT_CONNECT = 0x10, MQTT_PUBLISH = 0x30, MQTT_SUBSCRIBE = 0x82, MQTT_SUBACK = 0x90 };

static void mqtt_head(Buffer *buffer, uint8_t type, size_t size) {
    append(buffer, &type, 1);
    for (; size > 127; size >>= 7) append(buffer, &(uint8_t){size | 128}, 1);
    append(buffer, &(uint8_t){size}, 1);
}

static void mqtt_greet(Buffer *buffer) {
    // A clean session, the longest keep-alive, and no client identifier.
    const uint8_t body[] = {0, 4, 'M', 'Q', 'T', 'T', 4, 2, 255, 255, 0, 0};
    mqtt_head(buffer, MQTT_CONNECT, sizeof body);
    append(buffer, body, sizeof body);
}

static long mqtt_subscribe(Buffer *buffer, long view, const long *items, long count) {
    (void)view;
    mqtt_greet(buffer);
    for (long index = 0; index < channel_count(count); index++) {
        const char *topic = channel_of(items[index]);
        mqtt_head(buffer, MQTT_SUBSCRIBE, strlen(topic) + 5);
        append(buffer, (uint8_t[]){0, 1 + index % 255, 0, strlen(topic)}, 4);
        append(buffer, topic, strlen(topic));
        append(buffer, &(uint8_t){0}, 1);
    }
    return channel_count(count);
}

static void mqtt_publish(Buffer *buffer, long update) {
    const char *topic = channel_of(update % feed.items);
    mqtt_head(buffer, MQTT_PUBLISH, 2 + strlen(topic) + line_size(update));
    append(buffer, (uint8_t[]){0, strlen(topic)}, 2);
    append(buffer, topic, strlen(topic));
    append_line(buffer, update);
}

static Frame mqtt_parse(const char *text, size_t count) {
    const uint8_t *bytes = (const uint8_t *)text;
    size_t head = 1, size = 0;
    do {
        if (head >= count) return incomplete;
        size |= (size_t)(bytes[head] & 127) << 7 * (head - 1);
    } while (bytes[head++] & 128);
    if (head + size > count) return incomplete;
    if (bytes[0] != MQTT_PUBLISH)
        return (Frame){.kind = bytes[0] == MQTT_SUBACK ? ACKNOWLEDGEMENT : OTHER, .size = head + size};
    size_t topic = 2 + bytes[head + 1];
    return (Frame){MESSAGE, head + size, text + head + topic, size - topic};
}

const Protocol *protocol_named(const char *name) {
    static const Protocol protocols[] = {
        {"lightstreamer", say_nothing, rtproxy_subscribe, tlcp_publish, parse_line, &tlcp},
        {"ably", say_nothing, rtproxy_subscribe, ably_publish, parse_line, &ably},
        {"databridges", say_nothing, rtproxy_subscribe, databridges_publish, parse_line, &databridges},
        {"replay", say_nothing, rtproxy_subscribe, NULL, parse_line, NULL},
        {"copy", copy_greet, copy_subscribe, copy_publish, parse_line, NULL},
        {"redis", redis_greet, redis_subscribe, redis_publish, redis_parse, NULL},
        {"redis-stream", redis_greet, redis_subscribe, redis_add, redis_parse, NULL},
        {"redis-hash", say_nothing, hash_store, append_line, hash_parse, NULL},
        {"nats", nats_greet, nats_subscribe, nats_publish, nats_parse, NULL},
        {"mosquitto", mqtt_greet, mqtt_subscribe, mqtt_publish, mqtt_parse, NULL},
    };
    for (size_t index = 0; index < sizeof protocols / sizeof *protocols; index++)
        if (!strcmp(protocols[index].name, name)) return &protocols[index];
    fail("there is no protocol %s", name);
}
