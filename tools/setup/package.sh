#!/usr/bin/env bash
# Usage: package.sh install|uninstall BUILD PREFIX
#        package.sh dist BUILD NAME [TEST_PROGRAM...]     writes BUILD/NAME.tar.xz
set -euo pipefail
umask 022

action=$1 build=$2
shift 2
manifest=share/packmamba/installed-files
# Every node has these, and its own copy is the one that its CUDA and MPI were built for.
system_libraries='/(ld-linux[^/]*|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s))\.so'

# OpenBLAS is loaded at run time, so ldd must be told of it.
libraries_of() {
    LD_PRELOAD=libopenblas.so.0 ldd "$@" 2>/dev/null | sed -n 's/.* => \(\/.*\) (0x.*/\1/p' | grep -Ev "$system_libraries" |
        awk -F/ '!seen[$NF]++' | sort
}

describe() {
    mkdir -p "$(dirname "$3")"
    "$1" --help="$2" >"$3"
}

# Lays out the commands with their man pages, shell completion and manual.
stage_commands() {
    local share=$1/share command name
    for command in "$build"/bin/pm-*; do
        name=${command##*/}
        install -Ds "$command" "$1/bin/$name"
        describe "$command" man "$share/man/man1/$name.1"
        describe "$command" bash "$share/bash-completion/completions/$name"
        describe "$command" zsh "$share/zsh/site-functions/_$name"
        describe "$command" fish "$share/fish/vendor_completions.d/$name.fish"
    done
    mkdir -p "$share/doc/packmamba"
    for name in LICENSE README.md docs examples; do
        if [[ -e $name ]]; then
            tar -c --exclude=__pycache__ "$name" | tar -x --no-same-owner -C "$share/doc/packmamba"
        fi
    done
}

# Copies the libraries named on stdin, each with its Debian package's licence if there is one.
stage_libraries() {
    local library owner
    while IFS= read -r library; do
        install -D -m 644 "$library" "$1/lib/packmamba/${library##*/}"
        library=$(realpath "$library")
        owner=$(dpkg -S "$library" "${library#/usr}" 2>/dev/null | head -n 1) || true
        if [[ -f /usr/share/doc/${owner%%:*}/copyright ]]; then
            install -D -m 644 "/usr/share/doc/${owner%%:*}/copyright" \
                "$1/share/doc/packmamba/licenses/${owner%%:*}"
        fi
    done
}

uninstall_from() {
    local file
    while IFS= read -r file; do rm -f "$1/$file"; done <<<"$(cat "$1/$manifest")"
    for file in {lib,share,share/doc}/packmamba; do
        if [[ -d $1/$file ]]; then find "$1/$file" -type d -empty -delete; fi
    done
}

install_to() {
    local stage=$build/stage file
    rm -rf "$stage"
    stage_commands "$stage"
    # Libraries that set-up put inside the build must outlive it.
    libraries_of "$build"/bin/pm-* | sed -n '\|/lib/packmamba/|p' | stage_libraries "$stage"
    install -D -m 644 /dev/null "$stage/$manifest"
    find "$stage" -type f -printf '%P\n' | sort >"$stage/$manifest"
    if ! mkdir -p "$1/bin" || [[ ! -w $1/bin ]]; then
        echo "cannot write to $1. Try: make install PREFIX=\"\$HOME/.local\"" >&2
        exit 1
    fi
    if [[ -f $1/$manifest ]]; then uninstall_from "$1"; fi
    while IFS= read -r file; do
        install -D -m "$(stat -c %a "$stage/$file")" "$stage/$file" "$1/$file"
    done <"$stage/$manifest"
    echo "Installed the commands in $1/bin"
}

archive() {
    tar -C "$1" --sort=name --owner=0 --group=0 --numeric-owner --blocking-factor=1 -c "$2"
}

# The libraries take most of the compressing and seldom change, so they are an xz stream of their
# own that is kept. It lacks tar's two closing blocks, and the programs' stream carries on from it.
make_tarball() {
    local name=$1 work=$build/dist/$1 program libraries kept
    shift
    rm -rf "$work/programs" "$work/libraries"
    stage_commands "$work/programs/$name"
    for program in "$@"; do install -Ds "$build/$program" "$work/programs/$name/$program"; done
    if (($#)); then cp "$build/tests/programs.txt" "$work/programs/$name/tests"; fi
    libraries=$(libraries_of "$build"/bin/pm-* "${@/#/$build/}")
    kept=$work/$(xargs -d '\n' stat -Lc '%n %s %Y' <<<"$libraries" | cksum | tr ' ' -).xz
    if [[ ! -f $kept ]]; then
        stage_libraries "$work/libraries/$name" <<<"$libraries"
        archive "$work/libraries" "$name" | head -c -1024 | xz -2 -T0 >"$kept.new"
        mv "$kept.new" "$kept"
    fi
    { cat "$kept" && archive "$work/programs" "$name" | xz -T1 --lzma2=preset=1,dict=64MiB; } \
        >"$work/whole"
    mv "$work/whole" "$build/$name.tar.xz"
    du -h "$build/$name.tar.xz"
}

case $action in
install) install_to "$1" ;;
dist) make_tarball "$@" ;;
uninstall)
    [[ -f $1/$manifest ]] || { echo "PackMamba is not installed in $1. Give the PREFIX." >&2 && exit 1; }
    uninstall_from "$1"
    ;;
esac
