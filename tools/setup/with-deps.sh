#!/usr/bin/env bash
# Usage: with-deps.sh DEPS COMMAND...
# Runs a command so that it finds the programs and Python packages installed in the folder DEPS.
set -euo pipefail

deps=$(realpath -m "$1")
shift
PATH+=:$deps/bin
# The packages are installed uncompiled, since tests import a small part of them.
unset PYTHONDONTWRITEBYTECODE
# A package that a later folder hides would still offer its plug-in, and no test needs any.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
for packages in "$deps"/pypi/*/; do
    [[ -d $packages ]] || continue
    PATH=${packages}bin:$PATH
    export PYTHONPATH="$packages${PYTHONPATH:+:$PYTHONPATH}"
done

# Debian packages that were unpacked, not installed, find their parts only through the environment.
if [[ -d $deps/root ]]; then
    export LD_LIBRARY_PATH="$deps/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi
if [[ -d $deps/root/usr/share/openmpi ]]; then export OPAL_DESTDIR=$deps/root; fi
for parts in "$deps"/root/usr/lib/*/pmix2/lib/pmix; do
    [[ -d $parts ]] || continue
    export PMIX_DESTDIR=$deps/root PMIX_MCA_mca_base_component_path=$parts
done
exec "$@"
