// Just enough of a dataBridges router for one session over Engine.IO 4. Each event is a text frame with its
// arguments, and then a binary frame with its payload.
#include "load.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define EVENT "451-[\"db\","
#define PAYLOAD "{\"_placeholder\":true,\"num\":0}"

enum { SYSTEM = 0, SUBSCRIBE = 11, CONNECT = 12, PUBLISH = 16 };

/// The daemon's id for its subscription.
static long subscription;
static bool has_session, is_message_next;

void databridges_publish(Buffer *buffer, long update) {
    append_text_frame(buffer,
                      EVENT "%d,\"tick\",null,\"%ld\"," PAYLOAD
                            ",\"quotes\",null,null,null,1800000000000,null,0,null,null,null,\"%ld\"]",
                      PUBLISH, subscription, update);
    Text payload = sent_for(update);
    append_frame(buffer, false, payload.bytes, payload.count);
}

/// The router answers with the request's own arguments under another subject.
static void reply(long kind, const char *subject, const char *other_arguments, const char *payload) {
    append_text_frame(&answers, EVENT "%ld,\"%s\",%s", kind, subject, other_arguments);
    append_frame(&answers, false, payload, strlen(payload));
}

static void answer_event(const char *arguments) {
    long kind = atol(arguments);
    const char *subject = after(arguments, ","), *others = after(subject, ",");
    is_message_next = kind == PUBLISH;
    if (kind == SUBSCRIBE) subscription = atol(after(others, "\""));
    if (kind == SUBSCRIBE || kind == CONNECT) reply(kind, "success", others, "");
    if (kind == SYSTEM && STARTS_WITH(subject, strlen(subject), "\"rttping\"")) reply(kind, "rttpong", others, "");
}

static void answer(char *message, size_t count, bool is_text) {
    if (!is_text) {
        if (is_message_next) note_arrival(message, count);
    } else if (STARTS_WITH(message, count, EVENT)) {
        answer_event(message + strlen(EVENT));
    } else if (STARTS_WITH(message, count, "40")) {
        append_text_frame(&answers, "40{\"sid\":\"socket1\"}");
        reply(SYSTEM, "connection:success",
              "null,null," PAYLOAD ",null,null,null,null,null,null,0,null,null,null,null]", "session1");
        has_session = true;
    }
}

/// Answers the request for a session key, and names the same port as the router's.
static void authenticate(int listener) {
    struct sockaddr_in address;
    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    Buffer request = {0};
    int socket = http_accept(listener, &request);
    // Closing a socket with unread input would reset it.
    while (!strchr(after(request.bytes, "\r\n\r\n"), '}')) receive_into(socket, &request);
    char body[100];
    int size = snprintf(body, sizeof body,
                        "{\"secured\":false,\"wsip\":\"127.0.0.1\",\"wsport\":\"%d\",\"sessionkey\":\"key\"}",
                        ntohs(address.sin_port));
    append_text(&answers, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", size, body);
    send_all(socket, &answers);
    close(socket);
    free(request.bytes);
}

static int accept_session(int listener) {
    authenticate(listener);
    int socket = websocket_accept(listener);
    // No ping is due within a run.
    append_text_frame(&answers, "0{\"sid\":\"engine1\",\"upgrades\":[],\"pingInterval\":600000,\"pingTimeout\":20000,"
                                "\"maxPayload\":1000000}");
    send_all(socket, &answers);
    while (!has_session) websocket_serve(socket, &databridges);
    return socket;
}

const Vendor databridges = {accept_session, answer};
