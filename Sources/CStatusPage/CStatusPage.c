#include "CStatusPage.h"

#include <string.h>

#pragma clang diagnostic ignored "-Wc23-extensions"

static const unsigned char index_html[] = {
#embed "page/index.html"
};

static const rt_page_file files[] = {
    {"/", "text/html; charset=utf-8", index_html, sizeof index_html},
};

const rt_page_file *rt_page_file_at(const char *path) {
    for (size_t index = 0; index < sizeof files / sizeof *files; index++) {
        if (strcmp(files[index].path, path) == 0) return &files[index];
    }
    return NULL;
}
