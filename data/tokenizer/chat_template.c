#include "data/tokenizer/chat_template.h"

#include <fnmatch.h>

#include "base/files.h"
#include "base/memory.h"

static Status add_file(json_t *templates, const char *name, size_t name_size, const char *path) {
    AUTO(file_unmap) Mapping file = {0};
    TRY(file_map(path, &file));
    json_auto_t *named = json_pack("{ss% ss%}", "name", name, name_size, "template", file.bytes, file.size);
    if (!named || memchr(file.bytes, '\0', file.size)) return fail("%s is not UTF-8 text", path);
    json_array_append(templates, named);
    return OK;
}

Status chat_template_read(const char *folder, const json_t *config, json_t **template) {
    json_auto_t *templates = json_array();
    Path usual = path_join(folder, CHAT_TEMPLATE_FILE), others = path_join(folder, "additional_chat_templates");
    bool has_usual = path_exists(usual.text);
    if (has_usual) TRY(add_file(templates, "default", strlen("default"), usual.text));
    AUTO_STRINGS char **names = NULL;
    if (path_is_folder(others.text)) TRY(folder_list(others.text, &names));
    EACH (name, names)
        if (!fnmatch("*.jinja", *name, 0))
            TRY(add_file(templates, *name, strlen(*name) - strlen(".jinja"), path_join(others.text, *name).text));

    json_t *chosen = json_array_size(templates) ? templates : json_object_get(config, "chat_template");
    if (has_usual && json_array_size(templates) == 1)
        chosen = json_object_get(json_array_get(templates, 0), "template");
    *template = json_is_null(chosen) ? NULL : json_incref(chosen);
    return OK;
}
