#pragma once
#include <stddef.h>

/// One file of the status page, built into the daemon.
typedef struct {
    const char *path;
    const char *type;
    const unsigned char *bytes;
    size_t size;
} rt_page_file;

/// NULL if the page has no file at that path.
const rt_page_file *rt_page_file_at(const char *path);
