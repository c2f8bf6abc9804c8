// libmicrohttpd's variadic functions, which Swift cannot import, and the TLS library beneath it.
#pragma once

#include <gnutls/gnutls.h>
#include <microhttpd.h>

/// A server without a listening socket or a thread. `certificate` and `key` are PEM or NULL, and must outlive it.
struct MHD_Daemon *rt_http_start(const char *certificate, const char *key, size_t memory_per_connection,
                                 MHD_AccessHandlerCallback on_request, MHD_NotifyConnectionCallback on_connection,
                                 void *context);

/// The descriptor that is readable when `MHD_run` has work.
int rt_http_poller(struct MHD_Daemon *server);

int rt_http_descriptor(struct MHD_Connection *connection);

/// NULL without TLS.
gnutls_session_t rt_http_tls_session(struct MHD_Connection *connection);
