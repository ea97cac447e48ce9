#!/usr/bin/env bash
# Builds the examples of a commit whose library still held Asio, unchanged, against today's installation, and runs them.
# Usage: old_examples_test.sh SOURCE_FOLDER BUILD_FOLDER
set -euo pipefail
unset LD_LIBRARY_PATH # Meson points it at the build folder.
commit=758e045
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if ! git -C "$1" cat-file -e "$commit^{commit}" 2> /dev/null; then
  echo "skipped: this needs git, and a clone whose history has the commit $commit"
  exit 77
fi
git -C "$1" archive "$commit" examples tests/examples | tar -C "$scratch" -x

meson install -C "$2" --no-rebuild --quiet --destdir "$scratch/root"
package=$(find "$scratch/root" -name tutti.pc)
prefix=$scratch/root$(pkg-config --variable=prefix "$package")
read -ra flags <<< "$(pkg-config --define-variable=prefix="$prefix" --cflags --libs "$package")"
tutti=$prefix/bin/tutti
cd "$scratch/examples"

# build PROGRAM SOURCE_OR_FLAG...
build() {
  g++ -std=c++20 -Wall -Wextra -Werror -o "$@" "${flags[@]}"
}

set -x
for name in quickstart tour custom_backend mesh_2d expert_routing pipeline; do
  build "$name" "$name.cpp"
  "$tutti" run -n 2 "./$name"
done

# It kills one of its own ranks, so the job's status says nothing.
build elastic_training elastic_training.cpp
[[ $("$tutti" run -n 3 --keep-going ./elastic_training) == *'with the weights of an undisturbed run' ]]

# Both sets are two images of one pixel, with their labels.
build data_parallel data_parallel.cpp training/*.cpp -lz
mkdir data
printf '\0\0\10\3\0\0\0\2\0\0\0\1\0\0\0\1\0\377' | tee data/{train,t10k}-images-idx3-ubyte > /dev/null
printf '\0\0\10\1\0\0\0\2\0\1' | tee data/{train,t10k}-labels-idx1-ubyte > /dev/null
[[ $("$tutti" run -n 2 ./data_parallel data 1) == *'bit-identical on all 2 ranks' ]]

build service inference_service/{leader,main,model,server,team,text,worker}.cpp
build client inference_service/{client,model,text}.cpp
TUTTI=$tutti INFERENCE_SERVICE=$PWD/service INFERENCE_CLIENT=$PWD/client \
  python3 ../tests/examples/inference_service_test.py

# It needs a GPU to run, and the CUDA Toolkit to compile.
if [[ -e /usr/local/cuda/include/cuda_runtime_api.h ]]; then
  build gpu_overlap.o -c gpu_overlap.cpp -isystem /usr/local/cuda/include
fi
