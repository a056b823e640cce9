#!/usr/bin/env bash
# Checks that each folder includes only what docs/architecture.md allows, that no folders include
# each other in a circle, and that no type name has two meanings. Run from the root.
set -euo pipefail

status=0

# refuse REASON PATTERN ALLOWED FOLDER...: an #include that matches PATTERN must match ALLOWED.
refuse() {
    local found
    found=$(grep -rnE --include='*.[ch]' --include='*.cu' --include='*.cuh' \
        "^\s*#\s*include\s*$2" "${@:4}" | grep -Ev "$3") || return 0
    printf '%s:\n%s\n' "$1" "$found" >&2
    status=1
}

may_include() {
    refuse "$1/ may include only $2" '"' "include\s*\"($2)/" "$1"
}

search_sources() {
    grep -roE --include='*.[ch]' --include='*.cu' --include='*.cuh' "$1" \
        common schema ingest pack kernels train library tools || true
}

# Prints "FROM TO" for each include between two folders, cut off where their paths part. A folder
# and its own subfolder are left out: the one holds both the headers that the other implements and
# the code that calls it.
folder_pairs() {
    search_sources '^#include "[^"]+' | awk -F ':#include "' '{
        from_depth = split($1, from, "/"); to_depth = split($2, to, "/"); shared = ""
        for (i = 1; i < from_depth && i < to_depth; i++) {
            if (from[i] != to[i]) { print shared from[i], shared to[i]; break }
            shared = shared from[i] "/"
        }
    }'
}

# Prints "FILE NAME" for each definition of a public type, but not for a forward declaration.
type_definitions() {
    search_sources '^(\} pm_\w+;|(struct|union|enum) pm_\w+ \{|typedef .*)' |
        sed -E '/:typedef (struct|union) \w+ \w+;/d' |
        sed -nE 's/^([^:]+):(typedef [^(]*\(\*|.*\} |typedef [^({]*[ *]|\w+ )(pm_\w+)([;()]| \{).*/\1 \3/p' |
        sort -u
}

if ! circle=$(folder_pairs | tsort 2>&1 >/dev/null); then
    printf 'these folders include each other in a circle:\n%s\n' "$circle" >&2
    status=1
fi
twice=$(type_definitions | sort -k2 | uniq -D -f1)
if [[ -n $twice ]]; then
    printf 'these types are defined twice:\n%s\n' "$twice" >&2
    status=1
fi

may_include common 'common'
may_include schema 'common|schema'
may_include ingest 'common|schema|ingest'
may_include pack 'common|schema|pack'
may_include kernels 'common|kernels'
may_include train 'common|schema|kernels|train'
may_include library 'common|kernels|train/model|library'
may_include tools 'common|schema|ingest|pack|kernels|train|tools'
refuse 'only schema/ speaks SQL' '<sqlite3' '^schema/' common ingest pack kernels train library tools
refuse 'only kernels/cuda/ sees CUDA' '<(cuda|cublas)' '^kernels/cuda/' \
    common schema ingest pack kernels train library tools
exit $status
