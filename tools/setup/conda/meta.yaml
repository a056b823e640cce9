# conda build -c conda-forge tools/setup/conda
# With CUDA=0 in the environment, the package has only the CPU back end.
{% set source = load_file_regex(load_file="common/options.c", regex_pattern='define VERSION "(.+)"') %}
{% set cuda = environ.get("CUDA", "1") == "1" %}

package:
  name: packmamba
  version: {{ source.group(1) }}

source:
  git_url: ../../..

build:
  number: 0
  string: {{ "cuda13" if cuda else "cpu" }}_0
  skip: true  # [not linux]
  script: make install BUILD=build PREFIX="$PREFIX" CUDA={{ 1 if cuda else 0 }} JOBS="$CPU_COUNT" BLAS_LIB= BLAS_INCLUDE= CCACHE= LDLIBS=-liconv

requirements:
  build:
    - gcc_linux-64 13.*
    - make
    {% if cuda %}
    - gxx_linux-64 13.*
    - cuda-nvcc 13.*
    {% endif %}
  host:
    - bzip2
    - isa-l
    - json-c
    - libarchive
    - libgomp
    - libiconv
    - liblzma-devel
    - libsqlite
    - libutf8proc
    - lz4-c
    - openblas * *openmp*
    - pcre2
    - snappy
    - xxhash
    - zlib
    - zstd
    {% if cuda %}
    - cuda-cudart-static 13.*
    - cuda-nvtx-dev 13.*
    - libcublas-dev 13.*
    {% endif %}
  run:
    - libopenblas * *openmp*

test:
  requires:
    - pkg-config
  commands:
    - test -f "$(pkg-config --variable=libdir packmamba)/libpackmamba.so"
    - test -f "$(pkg-config --variable=includedir packmamba)/packmamba.h"
    - printf '{"text":"one document"}\n' >text.jsonl
    - pm-ingest -o corpus.db text.jsonl
    - pm-pack -o packs.db corpus.db
    - pm-train -o run --model tiny --steps 2 --device cpu packs.db

about:
  license: Apache-2.0
  license_file: LICENSE
  summary: Train Mamba on packed, variable-length text
