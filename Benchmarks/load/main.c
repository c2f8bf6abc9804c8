// load PROTOCOL ADDRESS LISTENER FEED READERS ITEMS-PER-READER [URL]
//
// LISTENER is the descriptor on which rtproxyd's upstream connection arrives, and FEED a file from bench/feed.py.
// ADDRESS may be a list with commas, which the readers take in turn.
// With a URL the readers come in there, and show $TOKEN if it is set.
// Commands come on standard input, and each is answered by one line of JSON, so that the caller can measure the
// program in the middle between them:
//
//   join                               connect and subscribe the readers
//   feed COUNT SECONDS WINDOW BURST    publish until either limit, in multiples of BURST, at most WINDOW ahead
//   latency COUNT SECONDS              publish one update at a time
//   pour COUNT                         publish with no readers, for the program to store
//   leave                              close the readers
//
// A reader that gets anything but exactly its next update ends the program with status 1.
#include "load.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LONGEST_FRAME = 64 << 10, READ_SIZE = 256 << 10, PATIENCE_SECONDS = 120 };

typedef struct {
    int socket;
    /// Null unless it comes in over HTTP.
    Browser *browser;
    /// In ascending order.
    long *items;
    /// The number of the update that comes next, and its item's place in `items`.
    long next, place;
    /// Which of the feed's subscriptions it makes.
    long view;
    Buffer unfinished;
} Reader;

static const Protocol *protocol;
static Frame (*parse)(const char *bytes, size_t count);
static char **addresses;
static long address_count;
static Reader *readers;
static long reader_count, items_per_reader;
static int poller, publisher;
static long awaited_acknowledgements, published, delivered;
static bool has_joined;

// MARK: Reading

static bool is_due(const Reader *reader, Frame frame) {
    bool is_published = reader->next < published || !protocol->publish;
    return is_published && is_line_of(reader->next, reader->view, frame.payload, frame.payload_size);
}

static void advance(Reader *reader) {
    delivered++;
    reader->next -= reader->items[reader->place];
    if (++reader->place == items_per_reader) reader->place = 0, reader->next += feed.items;
    reader->next += reader->items[reader->place];
}

static bool has(Frame frame, const char *text) { return memmem(frame.payload, frame.payload_size, text, strlen(text)); }

/// Whether a line belongs to subscribing. A gap or an error does not.
static bool is_preamble(Frame frame) {
    if (has(frame, "\"error\":")) return false;
    return has(frame, "\"event\":\"subscription\"") || has(frame, "\"event\":\"snapshot-end\"") ||
           (awaited_acknowledgements > 0 && (has(frame, "\"ok\":true") || has(frame, "\"event\":\"update\"")));
}

static void take(Reader *reader, Frame frame) {
    if (frame.kind == OTHER) return;
    if (frame.kind == ACKNOWLEDGEMENT) awaited_acknowledgements--;
    else if (is_due(reader, frame)) advance(reader);
    else if (frame.kind == LINE && awaited_acknowledgements > 0 && has(frame, feed.ready.bytes))
        awaited_acknowledgements--;
    else if (frame.kind != LINE || !is_preamble(frame))
        fail("reader %td expected update %ld and got: %.*s", reader - readers, reader->next, (int)frame.payload_size,
             frame.payload);
}

static void serve_reader(Reader *reader) {
    static char buffer[LONGEST_FRAME + READ_SIZE];
    size_t count = reader->unfinished.count, used = 0;
    if (count > 0) memcpy(buffer, reader->unfinished.bytes, count);
    ssize_t received = reader->browser ? browser_receive(reader->browser, buffer + count, READ_SIZE)
                                       : recv(reader->socket, buffer + count, READ_SIZE, 0);
    if (received < 0 || (received == 0 && !reader->browser)) fail("reader %td was disconnected", reader - readers);
    count += received;
    for (Frame frame; (frame = parse(buffer + used, count - used)).kind != INCOMPLETE; used += frame.size)
        take(reader, frame);
    if (count - used > LONGEST_FRAME) fail("an overlong frame: %.200s", buffer + used);
    reader->unfinished.count = 0;
    append(&reader->unfinished, buffer + used, count - used);
}

static void serve_publisher(void) {
    static Buffer ignored;
    ignored.count = 0;
    protocol->vendor ? websocket_serve(publisher, protocol->vendor) : receive_into(publisher, &ignored);
}

static void serve_ready_sockets(bool waits) {
    static struct epoll_event events[1024];
    int count = epoll_wait(poller, events, sizeof events / sizeof *events, waits ? PATIENCE_SECONDS * 1000 : 0);
    if (count == 0 && waits) fail("nothing came for %d s, after %ld deliveries", PATIENCE_SECONDS, delivered);
    for (int index = 0; index < count; index++) {
        if (events[index].events == EPOLLOUT) continue;
        events[index].data.ptr ? serve_reader(events[index].data.ptr) : serve_publisher();
    }
}

static void watch(int operation, int socket, uint32_t events, Reader *reader) {
    if (epoll_ctl(poller, operation, socket, &(struct epoll_event){events, {.ptr = reader}}) < 0)
        fail("cannot watch a socket: %s", strerror(errno));
}

/// The first update that some reader, or the vendor, has yet to get.
static long slowest(void) {
    long least = next_arrival() < published ? next_arrival() : published;
    for (long index = 0; index < reader_count; index++)
        if (readers[index].next < least) least = readers[index].next;
    return least;
}

// MARK: Publishing

static void append_request(Buffer *buffer, long update) {
    append(buffer, sent_for(update).bytes, sent_for(update).count);
}

static void send_what_is_published(void) {
    static bool was_blocked;
    Reader *asker = feed.is_requests ? readers : NULL;
    int socket = asker ? asker->socket : publisher;
    bool is_blocked = !send_wire(socket, published);
    if (is_blocked != was_blocked) watch(EPOLL_CTL_MOD, socket, is_blocked ? EPOLLIN | EPOLLOUT : EPOLLIN, asker);
    was_blocked = is_blocked;
}

/// Reads a feed that plays by itself, until `count` updates have come since the join.
static void follow(long count, double seconds) {
    for (double deadline = seconds_now() + seconds; readers->next < count && seconds_now() < deadline;)
        serve_ready_sockets(true);
    published = readers->next;
}

static void publish(long count, double seconds, long window, long burst) {
    double deadline = seconds_now() + seconds;
    for (long goal = published + count, reached; (reached = slowest()) < goal;) {
        published += (reached + window - published) / burst * burst;
        if (published > goal) published = goal;
        if (seconds_now() > deadline) goal = published;
        send_what_is_published();
        if (reached < published) serve_ready_sockets(true);
    }
}

// MARK: Commands

static int ascending(const void *left, const void *right) { return *(const long *)left - *(const long *)right; }

/// Deals out shuffled decks of all items, so that readers have different sets and items equally many readers.
static long *deal_items(void) {
    static long *deck, dealt;
    if (!deck) {
        deck = allocate(feed.items, sizeof *deck);
        for (long item = 0; item < feed.items; item++) deck[item] = item;
    }
    if (items_per_reader == feed.items) return deck;
    for (long last = dealt == 0 ? feed.items - 1 : 0; last > 0; last--) {
        long other = random() % (last + 1), item = deck[last];
        deck[last] = deck[other], deck[other] = item;
    }
    long *hand = memcpy(allocate(items_per_reader, sizeof *hand), deck + dealt, items_per_reader * sizeof *hand);
    dealt = (dealt + items_per_reader) % feed.items;
    qsort(hand, items_per_reader, sizeof *hand, ascending);
    return hand;
}

static void join(void) {
    Buffer request = {0};
    for (Reader *reader = readers; reader < readers + reader_count; reader++) {
        reader->items = deal_items();
        reader->next = reader->items[0];
        reader->view = (reader - readers) % feed.views;
        awaited_acknowledgements += protocol->subscribe(&request, reader->view, reader->items, items_per_reader);
        reader->browser = is_browsing() ? browser_open(&request) : NULL;
        const char *address = addresses[(reader - readers) % address_count];
        reader->socket = reader->browser ? browser_socket(reader->browser) : connect_to(address);
        watch(EPOLL_CTL_ADD, reader->socket, EPOLLIN, reader);
        send_all(reader->socket, &request);
        serve_ready_sockets(false);
        // The first view has all fields. Once it is live, the others need no subscription of their own upstream.
        while (feed.views > 1 && awaited_acknowledgements > 0) serve_ready_sockets(true);
    }
    while (awaited_acknowledgements > 0) serve_ready_sockets(true);
    if (protocol->publish) make_wire(feed.is_requests ? append_request : protocol->publish);
    has_joined = true;
    free(request.bytes);
}

static void print_latencies(long count, double seconds) {
    double deadline = seconds_now() + seconds;
    printf("\"microseconds\":[");
    for (long sample = 0; sample < count && seconds_now() < deadline; sample++) {
        double start = seconds_now();
        publish(1, PATIENCE_SECONDS, 1, 1);
        printf("%s%.1f", sample ? "," : "", (seconds_now() - start) * 1e6);
    }
    printf("],");
}

static void pour(long count) {
    static bool has_wire;
    while (protocol->vendor == &tlcp && tlcp_open_subscriptions() == 0) serve_ready_sockets(true);
    if (!has_wire) make_wire(protocol->publish);
    has_wire = true;
    published += count;
    while (!send_wire(publisher, published))
        if (poll(&(struct pollfd){publisher, POLLOUT, 0}, 1, PATIENCE_SECONDS * 1000) == 0)
            fail("nothing was taken for %d s", PATIENCE_SECONDS);
}

static void leave(void) {
    for (long index = 0; index < reader_count; index++) close(readers[index].socket);
    while (tlcp_open_subscriptions() > 0) serve_ready_sockets(true);
}

int main(int count, char **arguments) {
    if (count != 7 && count != 8) fail("usage: load PROTOCOL ADDRESS LISTENER FEED READERS ITEMS-PER-READER [URL]");
    protocol = protocol_named(arguments[1]);
    addresses = allocate(strlen(arguments[2]) + 1, sizeof *addresses);
    for (char *rest = arguments[2]; rest;) addresses[address_count++] = strsep(&rest, ",");
    if (count == 8) browse(arguments[7]);
    parse = is_event_stream() ? parse_event : protocol->parse;
    read_feed(arguments[4]);
    reader_count = atol(arguments[5]);
    items_per_reader = atol(arguments[6]);
    if (reader_count < 1 || items_per_reader < 1 || feed.items < 1 || feed.items % items_per_reader)
        fail("the feed's items must be a multiple of ITEMS-PER-READER, and all counts positive");
    feed.has_channel_per_item = items_per_reader < feed.items;
    readers = allocate(reader_count, sizeof *readers);
    poller = epoll_create1(0);
    publisher = protocol->vendor ? protocol->vendor->accept(atoi(arguments[3])) : connect_to(addresses[0]);
    watch(EPOLL_CTL_ADD, publisher, EPOLLIN, NULL);
    Buffer greeting = {0};
    protocol->greet(&greeting);
    send_all(publisher, &greeting);
    puts("{}");

    for (char command[200]; fflush(stdout), fgets(command, sizeof command, stdin);) {
        long updates, window, burst, published_before = published, delivered_before = delivered;
        double seconds, start = seconds_now();
        printf("{");
        if (!strcmp(command, "join\n")) join();
        else if (!strcmp(command, "leave\n")) leave();
        else if (!has_joined && protocol->publish && sscanf(command, "pour %ld", &updates) == 1) pour(updates);
        else if (has_joined && sscanf(command, "latency %ld %lf", &updates, &seconds) == 2)
            print_latencies(updates, seconds);
        else if (has_joined && sscanf(command, "feed %ld %lf %ld %ld", &updates, &seconds, &window, &burst) == 4 &&
                 burst > 0 && burst <= window && window < feed.period)
            protocol->publish ? publish(updates, seconds, window, burst) : follow(updates, seconds);
        else fail("a bad command: %s", command);
        printf("\"updates\":%ld,\"deliveries\":%ld,\"seconds\":%f}\n", published - published_before,
               delivered - delivered_before, seconds_now() - start);
    }
}
