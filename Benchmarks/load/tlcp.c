// Just enough of a Lightstreamer server for one session over a WebSocket, with one line in each message.
#include "load.h"

#include <stdlib.h>
#include <string.h>

#define SAY(...) append_text_frame(&answers, __VA_ARGS__)

typedef struct {
    long subscription, position;
} Place;

static Place *places;
static long open_subscriptions;
static bool has_session;

long tlcp_open_subscriptions(void) { return open_subscriptions; }

void tlcp_publish(Buffer *buffer, long update) {
    Place place = places[update % feed.items];
    if (!place.subscription) fail("nobody takes item %ld", update % feed.items);
    append_text_frame(buffer, "U,%ld,%ld,%s\r\n", place.subscription, place.position, sent_for(update).bytes);
}

/// The name after this one in a percent-encoded list, or null.
static const char *next_name(const char *name) {
    name += strcspn(name, "%+&");
    return *name == '%' ? name + strlen("%20") : *name == '+' ? name + 1 : NULL;
}

static long count_names(const char *name) {
    long count = 0;
    for (; name; name = next_name(name)) count++;
    return count;
}

static void say_rows(Place place, const char *rows) {
    for (size_t size; (size = strcspn(rows, "\n")); rows += size + (rows[size] != 0)) {
        if (STARTS_WITH(rows, size, "EOS")) SAY("EOS,%ld,%ld\r\n", place.subscription, place.position);
        else SAY("U,%ld,%ld,%.*s\r\n", place.subscription, place.position, (int)size, rows);
    }
}

/// Notes where the item's updates go, and returns its first rows.
static const char *open_item(const char *name, Place place) {
    if (!strncmp(name, "table", strlen("table"))) return feed.table.bytes;
    long item = atol(name + strlen("item"));
    if (item >= feed.items || places[item].subscription) fail("item %ld is unknown, or subscribed twice", item);
    places[item] = place;
    return feed.snapshots[item].bytes;
}

static void add(const char *request, long subscription) {
    const char *group = after(request, "LS_group=");
    long items = count_names(group), fields = count_names(after(request, "LS_schema="));
    bool is_command = strstr(request, "LS_mode=COMMAND");
    bool has_empty_snapshot = strstr(request, "LS_mode=DISTINCT") && strstr(request, "LS_snapshot=") &&
                              !strstr(request, "LS_snapshot=false");
    bool is_unfiltered = strstr(request, "=unfiltered") || strstr(request, "LS_mode=RAW");
    if (is_command) SAY("SUBCMD,%ld,%ld,%ld,1,2\r\n", subscription, items, fields);
    else SAY("SUBOK,%ld,%ld,%ld\r\n", subscription, items, fields);
    SAY("CONF,%ld,unlimited,%s\r\n", subscription, is_unfiltered ? "unfiltered" : "filtered");
    Place place = {subscription, 1};
    for (const char *name = group; name; name = next_name(name), place.position++) {
        if (has_empty_snapshot) SAY("EOS,%ld,%ld\r\n", subscription, place.position);
        say_rows(place, open_item(name, place));
    }
    open_subscriptions++;
}

static void acknowledge(const char *request) {
    if (!strstr(request, "LS_ack=false")) SAY("REQOK,%ld\r\n", atol(after(request, "LS_reqId=")));
}

static void control(const char *request) {
    acknowledge(request);
    if (strstr(request, "LS_op=add")) {
        add(request, atol(after(request, "LS_subId=")));
    } else if (strstr(request, "LS_op=delete")) {
        SAY("UNSUB,%ld\r\n", atol(after(request, "LS_subId=")));
        open_subscriptions--;
    }
}

static int hex_value(char digit) { return digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10; }

static void take_message(char *request) {
    acknowledge(request);
    const char *sequence = after(request, "LS_sequence=");
    SAY("MSGDONE,%.*s,%ld,\r\n", (int)strcspn(sequence, "&"), sequence, atol(after(request, "LS_msg_prog=")));
    // The decoded message overwrites the request, which is longer.
    size_t count = 0;
    for (const char *next = after(request, "LS_message="); *next && *next != '&'; next++) {
        bool is_escape = *next == '%' && next[1] && next[2];
        request[count++] = is_escape ? hex_value(next[1]) << 4 | hex_value(next[2]) : *next == '+' ? ' ' : *next;
        if (is_escape) next += 2;
    }
    note_arrival(request, count);
}

static void answer(char *message, size_t count, bool is_text) {
    (void)count, (void)is_text;
    const char *name = strtok(message, "\r\n");
    if (!strcmp(name, "wsok")) {
        SAY("WSOK\r\n");
    } else if (!strcmp(name, "create_session")) {
        // The keep-alive interval outlasts any run, so an idle daemon has no reason to wake.
        SAY("CONOK,S1,50000,600000,*\r\n");
        has_session = true;
    } else if (!strcmp(name, "control")) {
        for (const char *request; (request = strtok(NULL, "\r\n"));) control(request);
    } else if (!strcmp(name, "msg")) {
        for (char *request; (request = strtok(NULL, "\r\n"));) take_message(request);
    }
}

static int accept_session(int listener) {
    places = allocate(feed.items, sizeof *places);
    int socket = websocket_accept(listener);
    while (!has_session) websocket_serve(socket, &tlcp);
    return socket;
}

const Vendor tlcp = {accept_session, answer};
