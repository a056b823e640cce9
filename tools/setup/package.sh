#!/usr/bin/env bash
# Usage: package.sh install|uninstall BUILD PREFIX
#        package.sh dist BUILD NAME [TEST_PROGRAM...]     writes BUILD/NAME.tar.xz
#        package.sh wheel BUILD FOLDER                    lays out what pip puts under its prefix
set -euo pipefail
umask 022

action=$1 build=$2
shift 2
here=$(dirname "$0") deps=${DEPS:-build/deps}
shared_library=libpackmamba.so.1
manifest=share/packmamba/installed-files
# Every node has these, and its own copy is the one that its CUDA and MPI were built for.
system_libraries='/(ld-linux[^/]*|lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s))\.so'

# OpenBLAS is loaded at run time, so ldd must be told of it.
libraries_of() {
    LD_PRELOAD=libopenblas.so.0 ldd "$@" 2>/dev/null | sed -n 's/.* => \(\/.*\) (0x.*/\1/p' | grep -Ev "$system_libraries" |
        awk -F/ '!seen[$NF]++' | sort
}

# Takes a folder relative to the files, then the files. As in the Makefile, the tag is RPATH.
set_run_path() {
    "$here/dependencies.sh" "$deps" relocate
    "$here/with-deps.sh" "$deps" patchelf --force-rpath --set-rpath "\$ORIGIN$1" "${@:2}"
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

# Lays out libpackmamba with what it takes to compile against it.
stage_interface() {
    local version
    version=$("$build/bin/pm-pack" --version)
    install -Ds "$build/lib/$shared_library" "$1/lib/$shared_library"
    ln -s "$shared_library" "$1/lib/libpackmamba.so"
    install -D -m 644 library/packmamba.h "$1/include/packmamba.h"
    mkdir "$1/lib/pkgconfig"
    sed "s/@VERSION@/${version##* }/" "$here/packmamba.pc.in" >"$1/lib/pkgconfig/packmamba.pc"
}

# Copies a library's licence from its Debian package, and the standard texts that it refers to.
stage_licence() {
    local library owner notice folder=$2/share/doc/packmamba/licenses text
    library=$(realpath "$1")
    owner=$(dpkg -S "$library" "${library#/usr}" 2>/dev/null | head -n 1) || true
    notice=/usr/share/doc/${owner%%:*}/copyright
    if [[ ! -f $notice ]]; then
        [[ $action == install ]] || echo "found no licence for ${1##*/}: add it before you publish" >&2
        return
    fi
    install -D -m 644 "$notice" "$folder/${owner%%:*}"
    for text in /usr/share/common-licenses/*; do
        if grep -qF "$text" "$notice"; then install -m 644 "$text" "$folder"; fi
    done
}

# Copies the libraries named on stdin.
stage_libraries() {
    local library blas=$1/lib/packmamba/libopenblas.so.0
    while IFS= read -r library; do
        install -D -m 644 "$library" "$1/lib/packmamba/${library##*/}"
        stage_licence "$library" "$1"
    done
    # What dlopen loads inherits the program's run path, but not libpackmamba's.
    # shellcheck disable=SC2016
    if [[ -f $blas ]] && ! grep -qF '$ORIGIN' "$blas"; then set_run_path "" "$blas"; fi
}

# pip install --target drops whatever a wheel has for lib/, so the libraries go to libexec/.
stage_wheel() {
    stage_commands "$1"
    libraries_of "$build"/bin/pm-* | stage_libraries "$1"
    mv "$1/lib" "$1/libexec"
    install -s "$build/lib/$shared_library" "$1/libexec/packmamba"
    set_run_path "" "$1/libexec/packmamba/$shared_library"
    set_run_path /../libexec/packmamba "$1"/bin/pm-*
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
    stage_interface "$stage"
    # Libraries that set-up put inside the build must outlive it.
    libraries_of "$build"/bin/pm-* | sed -n '\|/lib/packmamba/|p' | stage_libraries "$stage"
    install -D -m 644 /dev/null "$stage/$manifest"
    find "$stage" ! -type d -printf '%P\n' | sort >"$stage/$manifest"
    if ! mkdir -p "$1/bin" || [[ ! -w $1/bin ]]; then
        echo "cannot write to $1. Try: make install PREFIX=\"\$HOME/.local\"" >&2
        exit 1
    fi
    if [[ -f $1/$manifest ]]; then uninstall_from "$1"; fi
    while IFS= read -r file; do
        mkdir -p "$(dirname "$1/$file")"
        cp -P --remove-destination "$stage/$file" "$1/$file"
    done <"$stage/$manifest"
    echo "Installed the commands in $1/bin, and the library in $1/lib"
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
    stage_interface "$work/programs/$name"
    for program in "$@"; do install -Ds "$build/$program" "$work/programs/$name/$program"; done
    if (($#)); then cp "$build/tests/programs.txt" "$work/programs/$name/tests"; fi
    libraries=$(libraries_of "$build"/bin/pm-* "${@/#/$build/}")
    kept=$work/$(xargs -d '\n' stat -Lc '%n %s %Y' "$0" <<<"$libraries" | cksum | tr ' ' -).xz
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
wheel) stage_wheel "$1" ;;
uninstall)
    [[ -f $1/$manifest ]] || { echo "PackMamba is not installed in $1. Give the PREFIX." >&2 && exit 1; }
    uninstall_from "$1"
    ;;
esac
