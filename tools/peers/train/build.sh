#!/bin/sh
# Builds the released mamba_ssm and causal-conv1d from their source packages, for one GPU
# generation. Their kernels and flags stay as released; only the list of architectures is cut.
#
#   tools/peers/train/build.sh [FOLDER]      # default build/peer; the packages land in FOLDER/site
#
# PYTHON names an interpreter that has torch, setuptools and ninja; ARCH is the GPU's (default 90).
set -eu

folder=${1:-build/peer}
python=${PYTHON:-python3}
arch=${ARCH:-90}

mkdir -p "$folder/source" "$folder/site"
folder=$(cd "$folder" && pwd)
PATH=$("$python" -c 'import os, sys; print(os.path.dirname(sys.executable))'):$PATH
export PATH MAX_JOBS="${MAX_JOBS:-2}"
export MAMBA_FORCE_BUILD=TRUE CAUSAL_CONV1D_FORCE_BUILD=TRUE MAMBA_KEEP_CUDA_BUILD=TRUE

build() {
    name=$1 version=$2
    tree=$folder/source/$name-$version
    if [ -d "$folder/site/$name-$version.dist-info" ]; then
        echo "$name $version is up to date"
        return
    fi
    MAMBA_SKIP_CUDA_BUILD=TRUE CAUSAL_CONV1D_SKIP_CUDA_BUILD=TRUE "$python" -m pip download \
        --quiet --no-deps --no-binary :all: --no-build-isolation --dest "$folder/source" \
        "$name==$version"
    tar -xf "$tree.tar.gz" -C "$folder/source"
    # nvcc builds an architecture once, however often it is named.
    sed -i -E "s/arch=compute_[0-9]+,code=sm_[0-9]+/arch=compute_$arch,code=sm_$arch/" \
        "$tree/setup.py"
    "$python" -m pip install --verbose --no-deps --no-build-isolation --no-compile --upgrade \
        --target "$folder/site" "$tree"
}

build mamba_ssm 2.3.2.post1
build causal_conv1d 1.6.1
strip --strip-unneeded "$folder"/site/*.so
echo "The peer is in $folder/site"
