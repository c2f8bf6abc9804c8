// libmicrohttpd's variadic functions, which Swift cannot import, and the TLS library beneath it.
#pragma once

#include <gnutls/gnutls.h>
#include <microhttpd.h>

/// Sees a request's address before it is parsed. What it returns reaches `on_request` as the request's own pointer.
typedef void *(*rt_http_address_callback)(void *context, const char *address, struct MHD_Connection *connection);

/// A server without a listening socket or a thread. `certificate` and `key` are PEM or NULL, and must outlive it.
struct MHD_Daemon *rt_http_start(const char *certificate, const char *key, size_t memory_per_connection,
                                 MHD_AccessHandlerCallback on_request, MHD_NotifyConnectionCallback on_connection,
                                 rt_http_address_callback on_address, void *context);

/// The descriptor that is readable when `MHD_run` has work.
int rt_http_poller(struct MHD_Daemon *server);

int rt_http_descriptor(struct MHD_Connection *connection);

/// NULL without TLS.
gnutls_session_t rt_http_tls_session(struct MHD_Connection *connection);
