#!/usr/bin/env bash
# Usage: dependencies.sh DEPS [--check] GOAL...
# Installs what dependencies.txt lists for the goals and this machine lacks; --check only names it.
#
# Root uses apt. Anyone else gets Debian's packages unpacked into the folder DEPS, or conda-forge's
# where there is no apt. SETUP=apt|unpack|conda chooses. Nothing here calls sudo.
set -euo pipefail

here=$(dirname "$0")
mkdir -p "$1"
deps=$(realpath "$1")
shift
check_only=false
if [[ $1 == --check ]]; then check_only=true && shift; fi
goals=" $* "
read -ra cc <<<"${CC:-cc} ${CPPFLAGS:-}"
python=${PYTHON:-python3}

say() { echo "setup: $*" >&2; }
die() { say "$@" && exit 1; }
has() { command -v "$1" >/dev/null; }
with_deps() { "$here/with-deps.sh" "$deps" "$@"; }

has_header() {
    echo "#include <$1>" | "${cc[@]}" -isystem "$deps/include" -isystem /usr/include/openblas \
        -DPCRE2_CODE_UNIT_WIDTH=8 -E - &>/dev/null
}

# On Debian the header may belong to a build of OpenBLAS whose threads would fight OpenMP's.
has_openblas() {
    [[ -e $deps/lib/libopenblas.so ]] && return
    if [[ -e /etc/debian_version && -z ${CPPFLAGS:-} ]]; then
        compgen -G '/usr/lib/*/openblas-openmp/libopenblas.so' >/dev/null
    else
        has_header openblas_config.h
    fi
}

# Takes NAME or NAME==VERSION. Importing would be slow, and would not tell the version.
has_python_package() {
    with_deps "$python" - "$1" <<'END' 2>/dev/null
import importlib.metadata, sys
name, _, wanted = sys.argv[1].partition("==")
found = importlib.metadata.version(name).partition("+")[0]
sys.exit(wanted not in ("", found))
END
}

is_there() {
    local name=${1#*:}
    case $1 in
    header:*) has_header "$name" ;;
    clang:*) echo "#include <$name>" | with_deps clang -E - &>/dev/null ;;
    openblas:) has_openblas ;;
    mpi:) has_header openmpi/mpi.h || has_header mpi.h ;;
    program:*) with_deps bash -c "command -v $name" >/dev/null ;;
    python:* | wheel:* | torch:*) has_python_package "$name" ;;
    esac
}

conda_tool() { command -v micromamba mamba conda | head -n 1; }

# Fills the lists debian, conda, pypi, wheels and cpu_torch, and counts them in `missing`.
find_missing() {
    local goal probe debian_name conda_name
    debian=() conda=() pypi=() wheels=() cpu_torch=() missing=0
    while read -r goal probe debian_name conda_name; do
        if [[ $goals != *" $goal "* ]] || is_there "$probe"; then continue; fi
        missing=$((missing + 1))
        if [[ $probe == torch:* && $python == python3 && -n $(conda_tool) ]]; then
            cpu_torch+=("$conda_name")
            continue
        fi
        if [[ $probe =~ ^(python|wheel|torch): ]]; then
            if [[ $probe == wheel:* ]]; then wheels+=("${probe#*:}"); else pypi+=("${probe#*:}"); fi
            with_deps "$python" -m pip --version &>/dev/null && continue
        fi
        debian+=("$debian_name") conda+=("$conda_name")
    done <"$here/dependencies.txt"
}

install_by_apt() {
    export DEBIAN_FRONTEND=noninteractive
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends "${debian[@]}"
}

# apt with lists and a cache of our own needs no rights, and still knows what is installed.
download_packages() {
    local options=(-qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o Debug::NoLocking=1)
    mkdir -p "$1/lists/partial" "$1/archives/partial"
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install -y --download-only --no-install-recommends "${debian[@]}"
}

link_into() {
    local folder=$1 path
    shift
    mkdir -p "$folder"
    for path in "$@"; do
        if [[ -e $path ]]; then ln -sfn "$(realpath -s --relative-to="$folder" "$path")" "$folder/"; fi
    done
}

# A package's link may point at a file that is installed for real, or at one unpacked beside it.
mend_links() {
    local root=$1 link target
    while IFS= read -rd '' link; do
        target=$(readlink "$link")
        [[ $target == /* ]] || target=$(realpath -ms "$(dirname "${link#"$root"}")/$target")
        if [[ -e $root$target ]]; then ln -sfnr "$root$target" "$link"; else ln -sfn "$target" "$link"; fi
    done < <(find "$root" -xtype l -print0)
}

install_by_unpacking() {
    local root=$deps/root package arch
    arch=$("${cc[@]}" -print-multiarch)
    download_packages "$deps/apt"
    for package in "$deps"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
    rm -r "$deps/apt"
    mend_links "$root"
    link_into "$deps/include" "$root"/usr/include/{,"$arch"/,"$arch"/openblas-openmp/}*
    link_into "$deps/lib" "$root"/{,usr/}lib/"$arch"/{,openblas-openmp/}*.so*
    link_into "$deps/bin" "$root"/usr/bin/*
    if [[ -e $deps/bin/mpirun.openmpi ]]; then ln -sfn mpirun.openmpi "$deps/bin/mpirun"; fi
}

install_by_conda() {
    local tool
    tool=$(conda_tool) || true
    [[ -n $tool ]] || die "found neither apt nor conda. Install these, as Debian names them: ${debian[*]}"
    mkdir -p "$deps/conda-meta" && touch "$deps/conda-meta/history"
    "$tool" install -y -q -p "$deps" --override-channels -c conda-forge "${conda[@]}"
}

# PyPI's PyTorch brings gigabytes of CUDA libraries, and conda-forge's CPU build does not. It comes
# with a Python of its own, which with-deps.sh then puts first. That has the version of the one that
# it replaces, so the packages installed so far still load.
install_cpu_torch() {
    local version
    version=$(with_deps "$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    "$(conda_tool)" create -y -q -p "$deps/torch" --override-channels -c conda-forge \
        "python=$version" pip "${cpu_torch[@]}" >/dev/null
    # Were pyarrow imported first, it would load the system's C++ library, which torch finds too old.
    echo "import ctypes, sys; ctypes.CDLL(sys.prefix + '/lib/libstdc++.so.6')" \
        >"$deps/torch/lib/python$version/site-packages/libstdcxx.pth"
    link_into "$deps/pypi/torch/bin" "$deps/torch/bin/python3"
}

# A folder each time, since pip would replace the programs of an earlier install. The latest wins.
# dill, which `datasets` uses, tells a library from the user's code by the word in the path.
install_by_pip() {
    PIP_ROOT_USER_ACTION=ignore with_deps "$python" -m pip install -q --disable-pip-version-check \
        --no-compile --no-warn-conflicts --target "$deps/pypi/wheels-$(date +%s%N)-site-packages" "$@"
}

choose_way() {
    if ! has apt-get; then echo conda; elif ((EUID == 0)); then echo apt; else echo unpack; fi
}

has "${cc[0]}" || die "no C compiler (${cc[0]}). Install gcc; on Debian, build-essential."
find_missing
if $check_only; then
    ((${#debian[@]} == 0)) || die "missing: ${debian[*]}. Run make setup, which needs no root."
    exit
fi
if ((${#debian[@]})); then
    way=${SETUP:-$(choose_way)}
    case $way in
    apt) say "installing with apt: ${debian[*]}" && install_by_apt ;;
    unpack) say "unpacking into $deps: ${debian[*]}" && install_by_unpacking ;;
    conda) say "installing into $deps: ${conda[*]}" && install_by_conda ;;
    *) die "SETUP must be apt, unpack or conda, not $way" ;;
    esac >&2
fi
if ((${#cpu_torch[@]})); then
    say "installing into $deps/torch: ${cpu_torch[*]}" && install_cpu_torch >&2
    find_missing
fi
if ((${#pypi[@]})); then
    say "installing into $deps/pypi: ${pypi[*]}" && install_by_pip "${pypi[@]}" >&2
fi
if ((${#wheels[@]})); then
    say "installing into $deps/pypi: ${wheels[*]}" && install_by_pip --no-deps "${wheels[@]}" >&2
fi
((missing == 0)) || find_missing
((missing == 0)) || die "still missing after installing:" \
    "${debian[@]}" "${cpu_torch[@]}" "${pypi[@]}" "${wheels[@]}"
